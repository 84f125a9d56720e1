// A table that does not fit is stacked, so that no column is hidden beyond the edge of a phone's screen.
for (const table of document.querySelectorAll(".table table, .make-up table")) {
  const [header, ...rows] = table.rows;
  rows.forEach(row => [...row.cells].forEach((cell, k) => cell.dataset.header = header.cells[k].textContent));
  let width = 0;
  new ResizeObserver(() => requestAnimationFrame(() => {
    if (width === table.parentElement.clientWidth) return;
    width = table.parentElement.clientWidth;
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > width + 1);
  })).observe(table.parentElement);
}

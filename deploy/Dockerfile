# From the root of a clone: docker build --file deploy/Dockerfile --tag voicespace .
# The full image has the compiler that the vocoder needs; the slim one only runs.
FROM python:3.12-bookworm AS build
COPY pyproject.toml requirements.lock README.md LICENSE /source/
COPY pipeline /source/pipeline
COPY storage /source/storage
RUN python -m venv /opt/voicespace \
    && /opt/voicespace/bin/pip install --no-cache-dir --constraint /source/requirements.lock \
        "/source[align,dashboard,s3,script,speaker,vocoder]"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/voicespace /opt/voicespace
RUN useradd --create-home --uid 1000 voicespace
ENV PATH=/opt/voicespace/bin:$PATH NUMBA_CACHE_DIR=/var/cache/numba MPLCONFIGDIR=/tmp/matplotlib
# Kernels are compiled for the builder's processor. Numba reads a cache only if the user can write to it.
# A small synthetic study adds the kernels of `check` and `split`.
RUN python -m voicespace.engine.compiling \
    && voicespace synth /tmp/corpus --speakers 12 --prompts 4 \
    && voicespace ingest /tmp/corpus /tmp/study \
    && voicespace check /tmp/study \
    && voicespace split /tmp/study train=8 test=4 \
    && rm -rf /tmp/corpus /tmp/study /tmp/matplotlib \
    && chmod -R a+rwX /var/cache/numba
USER 1000
WORKDIR /data
CMD ["voicespace", "--help"]

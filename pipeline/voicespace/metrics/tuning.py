"""The metrics' tuned constants, and what each was chosen on.

"Rooms" means CREMA-D in simulated rooms, on other draws than those that the `robustness` benchmark reports.
"""

# Samples that bound the work on a large pool. Each was chosen for its cost.
BACKGROUND_SPEAKERS, RELIABILITY_SPEAKERS = 128, 48
# In a pool too large for a matrix, a speaker's neighbours are sought among so many others.
LANDMARKS = 2000

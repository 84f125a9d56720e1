"""The metrics' tuned constants, and what each was chosen on.

"Rooms" means CREMA-D in simulated rooms, on other draws than those that the `robustness` benchmark reports.
"""

# Samples that bound the work on a large pool. Each was chosen for its cost.
BACKGROUND_SPEAKERS, RELIABILITY_SPEAKERS = 128, 48
# In a pool too large for a matrix, a speaker's neighbours are sought among so many others.
LANDMARKS = 2000

# dtw averages so many frames into one. Chosen on 143 readers of the Speech Accent Archive.
DTW_STEP = 2
# Its costs differ between pairs by a few per cent, and other metrics by tens. Raised to this power, they sway
# a selection as much as their weight says. Chosen on rooms.
DTW_POWER = 4
# A prompt with this many frames of speech is cut into groups. Single sentences have fewer, and lose little.
LONG_PROMPT = 500
# The takes that are averaged into its template. Chosen for its cost.
TEMPLATE_TAKES = 16

"""The tuned constants of this package, with the data on which each was chosen.

"Planted faults" are the faults that the `audit` benchmark plants in CREMA-D and Speech Commands, but among
the speakers with even indices. The benchmark reports on the other speakers.
"""

# Takes, on planted faults.
# With less speech than this, in frames, a take says nothing of its speaker.
FEWEST_FRAMES = 15
# The covariance within speakers is shrunk at least this far toward its diagonal.
LEAST_SHRINKAGE = 0.1
# A take or an id is flagged when its score is this many robust deviations above the median.
DEVIATIONS = 3.25
# In such deviations, how far a stray's match must lead the next speaker to be named as its owner.
CLEAR_LEAD = 0.75
# A second voice needs this many takes, and at least this score.
FEWEST_TAKES = 3
LEAST_MIXED_SCORE = 0.55
# Two parts of `SETUP_TAKES` takes each may be one voice in two setups. The limits are on the squared distance
# between the parts, over the variance within them. A microphone leaves the covariances under `SAME_SHAPE`. A
# room leaves the means under `SAME_MEANS`, and moves the spreads and rates of change by over `OTHER_ROOM`.
SETUP_TAKES = 8
SAME_SHAPE = 0.15
SAME_MEANS = 1.0
OTHER_ROOM = 1.5

# Twins, on planted faults.
# How many pairs of different people may be expected to pass the threshold, by the number of speakers.
FALSE_ALARMS = {30: 0.3, 100: 0.6}
# The threshold for a corpus with too few speakers to estimate false alarms.
AS_ALIKE = 0.85
# A pair's distance is compared with each speaker's distance to this many neighbours.
NEIGHBOURS = 4
# The low-rank fit of the distances: its number of factors, the fraction of them used in each round, and the
# most that one pair may raise the fit, in robust deviations.
SPEAKERS_A_FACTOR = 12
MOST_FACTORS = 24
SHARES_OF_FACTORS = (0.25, 0.25, 0.5, 0.75, 1, 1)
MOST_PULL = 3.0
# The prompts aligned per speaker, and the most and fewest speech frames of each. A single word only adds
# noise.
READ_PROMPTS = 12
READ_FRAMES = 180
FEWEST_READ_FRAMES = 70
# Readings count in full, as 1, once two speakers share this many frames of speech.
FULL_FRAMES = 800
# The weights of the other sources, relative to readings. That of embeddings is multiplied by `Space.share`.
VECTORS_WEIGHT = 0.5
MATRICES_WEIGHT = 0.5
EMBEDDINGS_WEIGHT = 2.0

# By judgement. A pair keeps the fraction `CONTRADICTED` of its score for each contradiction in the speaker
# table, where ages may differ by `AGE_GAP` years. The score is not zeroed, since a person who enrols twice
# may give false details.
CONTRADICTED = 0.75
AGE_GAP = 5

# Copies, on CREMA-D's takes at other gains, rates and codecs.
# The least cosine between the fingerprints of a copy and its original, and the largest ratio of their
# lengths.
LEAST_FINGERPRINT_COSINE = 0.65
LENGTH_RATIO = 1.15
# The `frame_similarity` at which two takes are one recording, by frames of speech. It is higher for short
# takes, since a word can be said twice in nearly the same way.
LEAST_SIMILARITY = {60: 0.88, 150: 0.8}
# The `waveform_match` that confirms a copy. Planted copies had at least 0.48, through GSM. Different
# synthetic takes of one text that passed on their frames had at most 0.17.
LEAST_WAVEFORM_MATCH = 0.25

# By judgement. A recording under more ids than this is junk, and a larger group would crowd a small panel.
MOST_TIED = 4

# Crowds. `similarity_within` was 0.5 to 0.73 for the languages of the Speech Accent Archive, and at most 0.67
# for crowds drawn from CREMA-D and Speech Commands. For their people, in two moods too, it was at least 0.68,
# with medians of 0.9 or more.
# An id is a crowd under `CROWD`. If the median id is a crowd, so is any id under `ONE_PERSON`.
CROWD = 0.66
ONE_PERSON = 0.8
# With fewer pairs of takes, no id is flagged.
FEWEST_PAIRS = 40
# Ids that are texts, by the medians of `cue_agreement`. For the words of Speech Commands and the sentences of
# CREMA-D, `wording` was at least 0.66, `voice` at most 0.65 and `background` at most 0.5. For the people of
# six corpora, `wording` was at most 0.6 unless each repeated one word, and `voice` was at least 0.74.
SAME_WORDING = 0.62
OTHER_VOICES = 0.7
OTHER_BACKGROUNDS = 0.56
# A field of the file names replaces the ids if it is this much better in `voice`, and worse in `wording`.
CUE_MARGIN = 0.05

# Grouping, with CAM++, on the speakers with even indices in speechocean762 and CREMA-D, and on half of Speech
# Commands.
# The number of rounds, and the least shrinkage of the within-group covariance toward the identity.
GROUPING_ROUNDS = 3
GROUPING_SHRINKAGE = 0.25
# A cut scores its silhouette minus `GROUP_COST` × groups / takes. Of the cuts within `RATHER_JOIN` of the
# best score, the one with the fewest groups is chosen.
GROUP_COST = 0.4
RATHER_JOIN = 0.002
# A cut is not taken if its silhouette is under this, and another's is higher.
FAIR_CUT = 0.125
# A prompt's mean is subtracted if it has `FEWEST_READINGS` takes, whose variance exceeds the fraction
# `MANY_READERS` of the variance of all takes.
FEWEST_READINGS = 10
MANY_READERS = 0.7
# Takes are all one person's if their mean cosine is above `ONE_VOICE`, and the silhouette of their groups is
# under `DISTINCT`. One person had cosines of 0.41 to 0.81 and silhouettes up to 0.14. Strangers had cosines
# of 0.16 to 0.45.
ONE_VOICE = 0.5
DISTINCT = 0.17

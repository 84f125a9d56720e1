"""The settings of this package that were chosen by trial, with what they were chosen on.

"Plantings" are the faults that the `audit` benchmark plants in CREMA-D and Speech Commands, but among the
speakers at even places. The benchmark reports on the others.
"""

# Takes, on plantings.
# With less speech than this, in frames, a take says nothing of its speaker.
FEWEST_FRAMES = 15
# The covariance within speakers is drawn at least this far toward its diagonal.
LEAST_SHRINKAGE = 0.1
# A take or an id is flagged when its score is this many robust deviations above the median.
DEVIATIONS = 3.25
# In such deviations, how far a stray's match must lead the next speaker to be named as its owner.
CLEAR_LEAD = 0.75
# A second voice needs this many takes, and at least this score.
FEWEST_TAKES, LEAST_MIXED_SCORE = 3, 0.55

# Twins, on plantings.
# How many pairs of different people may be expected to pass the threshold, by the number of speakers.
FALSE_ALARMS = {30: 0.3, 100: 0.6}
# The threshold where there are too few speakers for that.
AS_ALIKE = 0.85
# A pair's distance is set against each speaker's distance to this many neighbours.
NEIGHBOURS = 4
# The pool's broad structure: its number of factors, their share in each round, and how far a pair may pull.
SPEAKERS_A_FACTOR, MOST_FACTORS = 12, 24
SHARES_OF_FACTORS, MOST_PULL = (0.25, 0.25, 0.5, 0.75, 1, 1), 3.0
# So much of each speaker is aligned: prompts, and speech frames of each. A single word only adds noise.
READ_PROMPTS, READ_FRAMES, FEWEST_READ_FRAMES = 12, 180, 70
# Readings count in full, as 1, once two speakers share this many frames of speech.
FULL_FRAMES = 800
# What the other sources count beside them. Embeddings count by this times their share.
VECTORS_WEIGHT, MATRICES_WEIGHT, EMBEDDINGS_WEIGHT = 0.5, 0.5, 2.0

# By judgement. A pair keeps this share of its score for each contradiction in the speaker table, in which
# ages may differ by so many years. It keeps some, since a person who enrols twice may give false details.
CONTRADICTED, AGE_GAP = 0.75, 5

# Copies, on CREMA-D's takes at other gains, rates and codecs.
# The least cosine between the sketches of a copy and its original, and the most that they differ in length.
LEAST_FINGERPRINT_COSINE, LENGTH_RATIO = 0.65, 1.15
# The likeness from which two takes are one recording, by frames of speech. A word can be said twice alike.
LEAST_SIMILARITY = {60: 0.88, 150: 0.8}
# The `waveform_match` that confirms a copy. Planted copies had at least 0.48, through GSM. Different
# synthetic takes of one text that passed on their frames had at most 0.17.
LEAST_WAVEFORM_MATCH = 0.25

# By judgement. A recording under more ids than this is junk, and a larger group would crowd a small panel.
MOST_TIED = 4

# Crowds. `similarity_within` was 0.5 to 0.73 for the languages of the Speech Accent Archive, and at most 0.67
# for crowds drawn from CREMA-D and Speech Commands. For their people, in two moods too, it was at least 0.68,
# with medians of 0.9 or more.
# An id is a crowd under the first value. If the median id is one, so is any id under the second.
CROWD, ONE_PERSON = 0.66, 0.8
# With fewer pairs of takes, nothing is said.
FEWEST_PAIRS = 40
# Ids that are texts, by the medians of `cue_agreement`. For the words of Speech Commands and the sentences of
# CREMA-D, `wording` was at least 0.66, `voice` at most 0.65 and `background` at most 0.5. For the people of
# six corpora, `wording` was at most 0.6 unless each repeated one word, and `voice` was at least 0.74.
SAME_WORDING, OTHER_VOICES, OTHER_BACKGROUNDS = 0.62, 0.7, 0.56
# A field of the file names replaces the ids if it is this much better in `voice`, and worse in `wording`.
CUE_MARGIN = 0.05

# Grouping, with CAM++, on the speakers at even places of speechocean762 and CREMA-D, and on half of
# Speech Commands.
# The rounds, and how far the covariance within groups is at least drawn toward a sphere.
GROUPING_ROUNDS, GROUPING_SHRINKAGE = 3, 0.25
# A cut scores its silhouette, less the first value times its groups for each take. Of those within the second
# value of the best, the one with the fewest groups is taken.
GROUP_COST, RATHER_JOIN = 0.4, 0.002
# A cut is not taken if its silhouette is under this, and another's is higher.
FAIR_CUT = 0.125
# A prompt's mean is subtracted if it has so many takes, and they have this share of all the takes' variance.
FEWEST_READINGS, MANY_READERS = 10, 0.7
# Takes are all one person's if their mean cosine is above the first value, and the silhouette of their groups
# under the second. One person had 0.41 to 0.81 and up to 0.14, and strangers had cosines of 0.16 to 0.45.
ONE_VOICE, DISTINCT = 0.5, 0.17

"""The tuned constants of `check`.

They were chosen on the first half of the speakers of CREMA-D, the Speech Accent Archive and speechocean762,
with other plantings than the benchmark's, and on the untouched takes of ARCTIC and Speech Commands.
"""

# A template needs so many readers, and gains little from more than the second number.
FEWEST_READERS, MOST_READERS = 3, 24
# The weight of a frame's slope beside its values, and what it costs to dwell on a frame or to pass one over.
SLOPE, DWELL, PASS = 0.7, 0.05, 0.1
# The least that can be lost or repeated, in an outline's frames of 30 ms: a sixth of the text, within these.
SHORTEST_EDIT = (6, 25)
# A template of fewer frames is one word, of which no part can be told to be lost.
SENTENCE = 25

# A take's `order` is how much better it fits its template forwards than backwards. Where a prompt's median
# is under this, its readers say different things.
SHARED_ORDER = 0.12
# A take under this order, or over this cost, is compared with other prompts too.
DOUBTFUL_ORDER, DOUBTFUL_COST = 0.2, 0.42
# These limits are each the larger of a value and of so many robust deviations in the corpus. A take holds
# another prompt if its cost is so far over its own prompt's median, and the other fits so much better.
EXCESS_COST, RIVAL_LEAD = (0.1, 2.0), (0.05, 1.0)
# That is certain for a sentence if the other prompt fits better by this much.
CERTAIN_LEAD = 0.1
# A text without spaces is taken for one word, unless its template has this many frames.
LONGEST_WORD = 50
# A take holds some other text by that excess, plus this weight times the share of order that it lacks.
ORDER_WEIGHT, UNLIKE = 0.25, (0.38, 3.8)
# What an edit must save: a factor, times a power of the template's length. Whoever reads a paragraph at sight
# says a word or two again, so a repeat's limit grows faster.
EDIT_GAIN = {
    "lost start": (0.3, 0.5),
    "lost end": (0.33, 0.5),
    "repeat": (0.134, 0.84),
    "skipped words": (0.9, 0.5),
}
# Those of the ends are multiplied by the first where the file begins or ends within CUT_DB of the speech's
# level, and by the second where the margin is long and noisy enough to hide a fading voice.
CUT, HIDDEN, CUT_DB = 0.5, 2.8, 14.0
# With no template, such an end is cut if it is this far over the noise, or this near to the speech's level.
CUT_OVER_NOISE_DB, SURELY_CUT_DB = 20.0, 3.0
# So many frames that come twice, this much alike, are one piece of audio.
ECHO_FRAMES, ECHO = 12, 0.89
# A copied recording is by the speaker whose other takes are nearer to it, by this ratio.
OWNER = 0.8

# A gap is so many dB under the speech, and under the noise or at the level of dither.
GAP_UNDER_SPEECH_DB, GAP_UNDER_NOISE_DB, DITHER_DBFS = 45.0, 10.0, -90.0
# The louder and the weaker of its sides are at most so far under the speech, and both fall so far at once.
LOUDER_SIDE_DB, WEAKER_SIDE_DB, FALL_DB = 18.0, 32.0, 36.0
# Speech is clipped if its highest 1.5% of samples lie within this ratio, even after lossy coding.
CREST = 1.06
# A band ends where the spectrum falls this far, for good. It is narrow under this share of the usual one.
CLIFF_DB, NARROW = 25.0, 0.7
# Without a contract, a level or SNR is too low at so many robust deviations under the corpus's median, kept
# within these dB.
DEVIATIONS, LEVEL_DB, SNR_DB = 3.0, (14.0, 20.0), (12.0, 60.0)
# A level under this is too low in any corpus, and an SNR over this is good enough in any.
LOWEST_LEVEL, GOOD_SNR = -55.0, 20.0
# A take under this SNR is noisy, and not just soft, if its noise is over the corpus's by so many dB and so
# many robust deviations.
POOR_SNR, MORE_NOISE = 10.0, (4.0, 2.0)

# A recogniser heard another text if its support is under this share of the corpus's upper quartile, and
# under so many nats. Where that quartile is under the last number, it does not understand the corpus.
SUPPORT_SHARE, AMPLE_SUPPORT, LEAST_SUPPORT = 0.1, 1.5, 1.5

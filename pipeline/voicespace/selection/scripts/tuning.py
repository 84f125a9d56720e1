"""The tuned constants of script design.

Those of the searches were chosen on Common Voice's English and Russian sentences, and on six of the
OR-Library's instances. Work is counted in entries of the matrix read, about 5e8 a second.
"""

# Prices. Ten times as many steps raise the bound by 0.01%.
PRICING_ROUNDS, PRICING_STEPS, FIRST_STEP = 25, 400, 0.1
# A core has this many sentences for each unit beyond its need.
PRICING_DEPTH = 4
# Pricing ends when a core promises less than this share more.
SETTLED = 2e-5

# Each round of swaps: its core's depth, and a unit's first weight at the mean price. Texts gain most from
# shallow cores with weights that stay near the prices, and random instances from the opposite.
SWAP_ROUNDS = ((1, 300), (2, 1000), (4, 300), (10, 30), (30, 10))
# The first weight of a unit that has no price, as a share of that.
LEAST_WEIGHT = 0.3
# The work of a round: at most, and for each entry of a small core.
SWAP_WORK, SWAP_WORK_AN_ENTRY = 5e8, 3e4

# Each round of annealing accepts a loss of this many units about one time in three.
HEATS = (1.6, 1.4, 1.2, 1.0, 0.8, 0.6, 0.4, 0.2)
ANNEALING_CORE = 3000
ANNEALING_WORK, ANNEALING_WORK_AN_ENTRY = 1e8, 2e3
# In choosing that core, what a unit counts for if the script holds it with none to spare.
BARELY = 0.3
# Where annealing meets this share of the needs, a full cover is tried.
NEARLY_FULL = 0.97
# In a script of a given size, the units lost for a phone of charges, and for a phone too many or too few.
UNITS_A_CHARGE, UNITS_AN_EXCESS = 0.02, 0.22
# A cover is balanced at this total variation from the pool's phones.
BALANCED = 0.02

# What can be read aloud. These were chosen by reading the English and French scripts that they give.
FEWEST_WORDS, MOST_WORDS = 5, 15
# A unit is trusted if this many sentences hold it, or in a small pool one in so many.
FEWEST_HOLDERS, SENTENCES_A_HOLDER = 5, 2000
# A word that this few sentences use costs as much as this many phones.
RARE_USES, CHARGE = 2, 20
# A fault that this share of the sentences have is the pool's style.
STYLE = 2 / 3
# An alphabet is the pool's own if it has this share of the letters.
USUAL_WRITING = 0.05
# A sentence is foreign if another language is likelier by this many nats. Under 0.2% of the English, French
# and Russian sentences are, and over 90% of them when taken for Catalan, Ukrainian or Bulgarian.
FOREIGN = 15

"""The results of `experiment`, `train` and `evaluate`."""

from voicestore.store.schema.variable import RAGGED, Variable, count, index, real, single, text

POSITION = 60
MADE_BY = {"world": "train", "model": "train", "evaluation": "evaluate"}

KINDS: dict[str, dict[str, Variable]] = {
    "world": {
        "mcep": single("frame coefficient", "WORLD mel-cepstrum; NaN between utterances"),
        "f0": single("frame", "fundamental frequency; 0 if unvoiced", "Hz"),
        **RAGGED,
    },
    "experiment": {
        "accumulated_distance": real("split subset pairing", "equation 4; NaN beyond the paper's pairings"),
        "conversion_error": real(
            "split pairing components normalisation", "equations 5 to 7; NaN beyond the paper's pairings"
        ),
        "distortion": real("split pairing components", "mean frame distance from converted to target"),
        "difference": real("pairing baseline components", "distortion less the baseline's, mean over splits"),
        "difference_margin": real("pairing baseline components", "half its paired 95% t-interval"),
        "rms": real("split space coefficient", "equation 8, averaged over the test sentences"),
        "leaves": index("split", "leaves of the svqTree"),
        "depth": real("split", "mean depth of its leaves"),
        "role": text("split prompt", "use of the prompt: learning, source, target, test, or empty"),
        "class_overlap": real("", "joint classes, of 256, that hold both speakers", "percent"),
        "flat_kept": real("classes", "DTW pairs kept by a flat pairing of classes", "percent"),
        "tree_kept": real("split level", "DTW pairs that share a node at this depth of the tree", "percent"),
        "trajectory": real("space example_frame coefficient", "one test sentence, on the source's frames"),
        "split": count("split", "number of the split"),
        "subset": text("subset", "learning or test sentences"),
        "pairing": text("pairing", "how the training frames were paired"),
        "baseline": text("baseline", "pairing compared with"),
        "components": count("components", "Gaussians in the joint mixture"),
        "normalisation": text("normalisation", "mapping that the error is measured against"),
        "space": text("space", "the target's own frames, or the source's under a mapping"),
        "coefficient": RAGGED["coefficient"],
        "prompt": text("prompt", "prompt id"),
        "classes": count("classes", "classes of each speaker"),
        "level": count("level", "depth in the svqTree"),
    },
    "model": {
        "weight": real("component", "mixture: weight of the Gaussian"),
        "mean": real("component joint", "mixture: mean of source, source delta, target and target delta"),
        "covariance": real("component joint joint_other", "mixture: covariance of the same"),
        "global_variance": real("coefficient", "target's variance within an utterance"),
        "log_f0_mean": real("side", "mixture: mean of log F0 on voiced speech", "log Hz"),
        "log_f0_deviation": real("side", "mixture: standard deviation of the same", "log Hz"),
        "encoding_mean": single("encoded", "neighbours: mean encoding of the target's speech"),
        "projection": single("encoded axis", "neighbours: from an encoding to its principal components"),
        "bank_encoding": single("bank axis", "neighbours: principal components of each target frame"),
        "bank_mcep": single("bank dynamic", "neighbours: c1 to c24 of the same frame, and their deltas"),
        "slope": real("axis dynamic", "neighbours: regression of the second on the first"),
        "target_log_f0": real("", "neighbours: the target's mean of log F0", "log Hz"),
        "learned_prompt": text("learned", "prompt of an utterance that was learned from"),
        "learned_key": text("learned", "hash of its audio"),
        "coefficient": RAGGED["coefficient"],
        "side": text("side", "source or target"),
    },
    "evaluation": {
        "mcd": real("system prompt", "mel-cepstral distortion from the target's reading", "dB"),
        "f0_rmse": real("system prompt", "error of F0 where both are voiced; NaN if nowhere", "cents"),
        "voicing_error": real("system prompt", "frames voiced in only one of the two", "percent"),
        "similarity": real("system prompt", "likeness to the target's reading, by attrs' similarity_method"),
        "others_similarity": real("prompt", "similarity of the nearest other person; NaN where not heard"),
        "own_similarity": real("prompt", "similarity of another take of the target's; NaN if there is none"),
        "character_error": real("system prompt", "edits from transcript to reference_text", "percent"),
        "transcript": text("system prompt", "what the recogniser heard; empty without one"),
        "reference_text": text("prompt", "the prompt's text, or else the source's transcript"),
        "system": text("system", "converted, or each of several systems' names; then the source"),
        "prompt": text("prompt", "prompt id"),
    },
}

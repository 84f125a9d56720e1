"""The results of `experiment`, `train` and `evaluate`."""

from voicestore.store.schema.variable import RAGGED, Variable, count, index, real, single, text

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
        "weight": real("component", "weight of the Gaussian"),
        "mean": real("component joint", "mean of source, source delta, target and target delta"),
        "covariance": real("component joint joint_other", "covariance of the same"),
        "global_variance": real("coefficient", "target's variance within an utterance"),
        "log_f0_mean": real("side", "mean of log F0 on voiced speech", "log Hz"),
        "log_f0_deviation": real("side", "standard deviation of the same", "log Hz"),
        "coefficient": RAGGED["coefficient"],
        "side": text("side", "source or target"),
    },
}

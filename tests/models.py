"""Small untrained networks, for the tests that need no download."""

import json
import warnings


def tiny_model(folder, head="AudioXVector", seed=0):
    """A wav2vec 2.0 model of four thin layers. `head` is AudioXVector or CTC. Returns the folder."""
    with warnings.catch_warnings(action="ignore"):
        import torch
        import transformers

        settings = transformers.Wav2Vec2Config(
            hidden_size=32,
            num_hidden_layers=4,
            num_attention_heads=2,
            intermediate_size=32,
            conv_dim=[16] * 7,
            num_conv_pos_embeddings=16,
            num_conv_pos_embedding_groups=2,
            tdnn_dim=[32] * 5,
            xvector_output_dim=24,
            vocab_size=8,
            initializer_range=0.2,
        )
        torch.manual_seed(seed)
        getattr(transformers, f"AutoModelFor{head}").from_config(settings).save_pretrained(folder)
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
        if head == "CTC":
            symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "C"]
            (folder / "vocab.json").write_text(json.dumps({symbol: k for k, symbol in enumerate(symbols)}))
    return folder


def tiny_onnx(file, name="feature", bins=80, **metadata):
    """A speaker model whose vector is each filterbank energy's mean size, less 1. Returns the file."""
    from onnx import TensorProto, helper, save

    steps = [
        helper.make_node("Abs", [name], ["size"]),
        helper.make_node("Constant", [], ["one"], value_float=1.0),
        helper.make_node("Sub", ["size", "one"], ["excess"]),
        helper.make_node("ReduceMean", ["excess"], ["vector"], axes=[1], keepdims=0),
    ]
    shapes = {name: ["B", "T", bins], "vector": ["B", bins]}
    ends = [[helper.make_tensor_value_info(each, TensorProto.FLOAT, shape)] for each, shape in shapes.items()]
    graph = helper.make_graph(steps, "tiny", *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    helper.set_model_props(model, metadata)
    save(model, file)
    return file

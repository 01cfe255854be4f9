"""LEO beside the same weights in stock transformers modules."""

import copy
from statistics import median

import torch
from timing import in_turns, print_row
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary
from transformers import AutoModel, InternVLVisionConfig, LlamaConfig, SamVisionConfig

from leofusion import LeoConfig
from leofusion.modeling.towers import adapt_tiles, patch_grid, pixel_unshuffle
from leofusion.pipelines.members import best_dtype

TEXT_TOKENS, NEW_TOKENS = 32, 48


def paper_leo(device: str, dtype: torch.dtype, layers: int):
    """Random weights at the sizes of InternViT-300M, SAM-L and InternLM2-7B. It needs no network."""
    vit = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16}
    text = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 92553, "max_position_embeddings": 8192}
    config = LeoConfig(
        text_config=LlamaConfig(**text, num_hidden_layers=layers),
        first_vision_config=InternVLVisionConfig(**vit, intermediate_size=4096),
        second_vision_config=SamVisionConfig(**vit, global_attn_indexes=[5, 11, 17, 23], initializer_range=0.02),
    )
    with torch.device(device):
        return AutoModel.from_config(config, dtype=dtype).eval()


class Stock:
    """transformers' towers with SDPA, all tiles in one batch, and its language model."""

    def __init__(self, leo) -> None:
        self.leo, self.towers = leo, {}
        for name in ("first", "second"):
            ours = getattr(leo, f"{name}_tower")
            with torch.device(leo.device):
                tower = AutoModel.from_config(copy.deepcopy(ours.config), attn_implementation="sdpa", dtype=leo.dtype)
            tower.load_state_dict(ours.state_dict(), assign=True)
            self.towers[name] = tower.eval()

    def features(self, pixels: torch.Tensor) -> torch.Tensor:
        features, first = {}, self.leo.config.branch("first")
        for name, tower in self.towers.items():
            branch = self.leo.config.branch(name)
            tiles = pixels if name == "first" else adapt_tiles(pixels, first, branch)
            states = tower(pixel_values=tiles.to(tower.dtype)).last_hidden_state
            features[name] = pixel_unshuffle(patch_grid(states, branch.patches_per_side), branch.unshuffle)
        return self.leo.fuse_features(features)

    def first_token(self, inputs: dict) -> torch.Tensor:
        text = self.leo.get_input_embeddings()(inputs["input_ids"][:, -TEXT_TOKENS:])
        embeddings = torch.cat([self.features(inputs["pixel_values"]).flatten(0, 1)[None], text], 1)
        return self.leo.language_model.generate(inputs_embeds=embeddings, max_new_tokens=1)


class PeakMemory(TorchDispatchMode):
    """The most bytes that tensors made inside it hold at once, on any device."""

    def __init__(self, weights) -> None:
        super().__init__()
        self.alive, self.peak = WeakIdKeyDictionary({weight.untyped_storage(): 0 for weight in weights}), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            self.alive.setdefault(tensor.untyped_storage(), tensor.untyped_storage().nbytes())
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


def load(arguments):
    dtype = best_dtype(torch.device(arguments.device))
    if arguments.leo == "paper":
        return paper_leo(arguments.device, dtype, arguments.layers)
    return AutoModel.from_pretrained(arguments.leo, dtype=dtype, device_map=arguments.device)


def inputs_for(leo, tiles: int, pixels: torch.Tensor) -> dict:
    size = leo.config.branch("first").image_size
    text = torch.randint(100, 1000, (TEXT_TOKENS,))
    ids = torch.cat([torch.full((tiles * leo.config.tokens_per_tile,), leo.config.image_token_id), text])[None]
    crops = torch.cat([pixels.roll(97 * tile, -1) for tile in range(tiles)])
    crops = torch.nn.functional.interpolate(crops, (size, size), mode="bilinear")
    return {"input_ids": ids.to(leo.device), "pixel_values": crops.to(leo.device, leo.dtype)}


@torch.no_grad()
def first_token(arguments) -> None:
    from torchvision.io import decode_image

    leo = load(arguments)
    stock, fast = Stock(leo), copy.deepcopy(leo).speed_up()
    pixels = decode_image(arguments.image, "RGB")[None] / 127.5 - 1
    rivals = {
        "Stock": stock.first_token,
        "LEO": lambda inputs: leo.generate(**inputs, max_new_tokens=1),
        "LEO after `speed_up`": lambda inputs: fast.generate(**inputs, max_new_tokens=1),
    }
    encoders = [stock.features, *(lambda tiles, m=m: m.get_image_features(tiles).pooler_output for m in (leo, fast))]
    one = inputs_for(leo, 1, pixels)
    features = dict(zip(rivals, (encode(one["pixel_values"]).flatten().double() for encode in encoders), strict=True))
    print_row("Tiles", "", "Seconds to the first token", "Times faster", "Peak activations, MiB", "Feature cosine")
    for tiles in arguments.tiles:
        inputs, peaks = inputs_for(leo, tiles, pixels), {}
        for name, work in rivals.items():  # also the warm-up
            with PeakMemory([*leo.parameters(), *fast.parameters()]) as memory:
                work(inputs)
            peaks[name] = memory.peak >> 20
        seconds, _ = in_turns(rivals, [inputs] * arguments.repeats)
        for name, times in seconds.items():
            cosine = f"{torch.cosine_similarity(features[name], features['Stock'], dim=0):.5f}"
            print_row(tiles, name, median(times), median(seconds["Stock"]) / median(times), peaks[name], cosine)


@torch.no_grad()
def decoding(arguments) -> None:
    leo = load(arguments)
    fast, ids = copy.deepcopy(leo).speed_up(), torch.randint(100, 1000, (1, 16), device=leo.device)
    models = {"Stock language model": leo.language_model, "LEO": leo, "LEO after `speed_up`": fast}
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False}
    rivals = {name: lambda ids, model=model: model.generate(ids, **lengths) for name, model in models.items()}
    seconds, _ = in_turns(rivals, [ids] * (1 + arguments.repeats))
    speeds = {name: NEW_TOKENS / median(times[1:]) for name, times in seconds.items()}
    print_row("Decoding", "Tokens a second", "Times faster")
    for name, speed in speeds.items():
        print_row(name, speed, speed / speeds["Stock language model"])

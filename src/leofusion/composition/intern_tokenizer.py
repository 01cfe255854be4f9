"""InternLM2's tokenizer as a native one, built from its files and without its code."""

from pathlib import Path
from typing import TYPE_CHECKING

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors
from transformers import TokenizersBackend
from transformers.convert_slow_tokenizer import import_protobuf
from transformers.tokenization_utils_base import generate_merges

from .checkpoints import find_file, read_json

if TYPE_CHECKING:
    from transformers.utils.sentencepiece_model_pb2_new import ModelProto

SPACE = "\u2581"


def load_internlm2_tokenizer(source: str) -> TokenizersBackend:
    path = find_file(source, "tokenizer.model")
    if path is None:
        raise ValueError(f"{source!r} has no tokenizer.model.")
    # Read as a plain message: the vocabulary has a NUL piece, which some releases of sentencepiece refuse.
    proto = import_protobuf().ModelProto.FromString(Path(path).read_bytes())
    settings = read_json(source, "tokenizer_config.json")

    special = {index: token for token, index in read_json(source, "added_tokens.json").items()}
    special |= {int(index): token["content"] for index, token in settings.get("added_tokens_decoder", {}).items()}
    tokenizer = _byte_pair_tokenizer(proto, special)

    bos = proto.trainer_spec.bos_piece
    eos = proto.trainer_spec.eos_piece
    unknown = proto.trainer_spec.unk_piece
    if settings.get("add_bos_token", True):
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", pair=f"{bos} $A $B:1", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    kept = {key: settings[key] for key in ("model_max_length", "chat_template") if key in settings}
    return TokenizersBackend(
        tokenizer_object=tokenizer, bos_token=bos, eos_token=eos, pad_token=eos, unk_token=unknown, **kept
    )


def _byte_pair_tokenizer(proto: ModelProto, special: dict[int, str]) -> Tokenizer:
    # The chat tokens take over the ids of spare pieces, such as [UNUSED_TOKEN_145]; the image tokens follow the last.
    pieces = {index: piece for index, piece in enumerate(proto.pieces) if index not in special}
    vocabulary = {piece.piece: index for index, piece in pieces.items()}
    vocabulary |= {token: index for index, token in special.items()}
    scores = {piece.piece: piece.score for piece in pieces.values() if piece.type == piece.NORMAL}
    merges = generate_merges(vocabulary, scores)
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token=proto.trainer_spec.unk_piece, fuse_unk=True, byte_fallback=True)
    )

    encoding: list[normalizers.Normalizer] = [normalizers.Replace(" ", SPACE)]
    decoding: list[decoders.Decoder] = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if proto.normalizer_spec.add_dummy_prefix:
        encoding.append(normalizers.Prepend(SPACE))
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.decoder = decoders.Sequence(decoding)

    tokenizer.add_special_tokens([AddedToken(token, normalized=False, special=True) for token in special.values()])
    whole = [piece.piece for piece in pieces.values() if piece.type == piece.USER_DEFINED]
    tokenizer.add_tokens([AddedToken(piece, normalized=SPACE in piece) for piece in whole])
    return tokenizer

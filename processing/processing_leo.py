"""Prompts and images to LEO's inputs."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin
from transformers.processing_utils import MultiModalData

from ..configuration.remote_code import SelfContained
from .assistant_turns import PIECES_TEMPLATE, split_at_answers
from .chat_messages import Message, is_one_conversation, prepare_messages
from .image_processing_leo import Images, LeoImageProcessor, flatten_images, is_image_list
from .pictures import ImageSource
from .plain_text import PlainText
from .tiling import TileMarkers


class LeoProcessor(SelfContained, ProcessorMixin):
    """Tiles images, and widens each `image_token` of a prompt to that image's placeholders. Pads on the left.

    Args:
        image_processor: Cuts images into tiles.
        tokenizer: The language model's. `image_token` must be among its added tokens.
        chat_template: Writes `image_token` for each image of a conversation.
        image_token: Stands for one image in a prompt, and for one visual token in `input_ids`.
        image_seq_length: Visual tokens per tile; it must equal `LeoConfig.tokens_per_tile`.
        tile_markers: The fields of `TileMarkers`.

    Example:
        >>> processor = LeoProcessor.from_pretrained("leo-small")
        >>> inputs = processor("photo.jpg", f"{processor.image_token}What is this?", return_tensors="pt")
        >>> sorted(inputs)
        ['attention_mask', 'input_ids', 'pixel_values']
    """

    source_file = __file__
    text_kwargs = {"padding": True, "return_token_type_ids": False}

    def __init__(
        self,
        image_processor: LeoImageProcessor,
        tokenizer: PreTrainedTokenizerBase,
        chat_template: str | None = None,
        image_token: str = "<IMG_CONTEXT>",
        image_seq_length: int = 512,
        tile_markers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)
        if image_token not in tokenizer.get_added_vocab():
            raise ValueError(f"The image token {image_token!r} is not one of the tokenizer's added tokens.")
        tokenizer.padding_side = "left"
        tokenizer.init_kwargs["padding_side"] = "left"  # which is what a save keeps
        self.image_token = image_token
        self.image_token_id = tokenizer.convert_tokens_to_ids(image_token)
        self.image_seq_length = image_seq_length
        self.tile_markers = tile_markers or {}
        self._plain_text = PlainText(tokenizer)

    def __call__(
        self,
        images: Images | None = None,
        text: str | Sequence[str] | None = None,
        videos: None = None,
        audio: None = None,
        **kwargs: Any,
    ) -> BatchFeature:
        """Make the model's inputs.

        Args:
            images: Paths, URLs, bytes, PIL images or arrays: in one list, or in one list per prompt.
            text: One prompt or several, with an `image_token` for each image.
            kwargs: `max_tiles`, `tile_budget`, and the tokenizer's keywords.

        Returns:
            `input_ids` and `attention_mask` for text, and `pixel_values` [tiles, 3, size, size] for images.
        """
        if videos is not None or audio is not None:
            raise ValueError("LEO takes no videos= or audio=: pass frames as images, or as a video in a chat message.")
        if images is not None and not flatten_images(images):
            images = None
        if text is not None:
            text = [text] if isinstance(text, str) else list(text)
            if not text or not all(isinstance(prompt, str) for prompt in text):
                raise ValueError("text must be a string or a non-empty list of strings.")
            if images is not None:
                images = self._group_by_prompt(images, text)
            bos = self.tokenizer.bos_token
            if bos and text[0].startswith(bos) and "add_special_tokens" not in kwargs.get("text_kwargs", {}):
                kwargs.setdefault("add_special_tokens", False)  # the chat template has written it
        return super().__call__(images=images, text=text, **kwargs)

    def _group_by_prompt(self, images: Images, prompts: list[str]) -> list[list[ImageSource]]:
        wanted = [prompt.count(self.image_token) for prompt in prompts]
        flat = flatten_images(images)
        given: int | list[int]
        if is_image_list(images) and len(images) == len(prompts) and all(map(is_image_list, images)):
            given = [len(flatten_images(group)) for group in images]
            is_matched = given == wanted
        else:
            given = len(flat)
            is_matched = given == sum(wanted)
        if not is_matched:
            raise ValueError(f"The prompts hold {wanted} {self.image_token} tokens, but {given} images were given.")
        remaining = iter(flat)
        return [list(islice(remaining, count)) for count in wanted]

    def apply_chat_template(
        self,
        conversation: Sequence[Message] | Sequence[Sequence[Message]],
        chat_template: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """As in transformers. Text that spells a special token stays text, and a video's frames count as images."""
        tiling = {key: kwargs.pop(key) for key in ("max_tiles", "tile_budget") if key in kwargs}
        kwargs["processor_kwargs"] = (kwargs.get("processor_kwargs") or {}) | tiling
        # transformers finds the answers by a tag that few templates have. Ours are found first, then tagged.
        tags_answers = kwargs.get("return_assistant_tokens_mask")
        text_only = kwargs | {"tokenize": False, "return_assistant_tokens_mask": False}

        def prepared(given: Sequence[Message]) -> list[Message]:
            messages = prepare_messages(given, self._plain_text.escape)
            if tags_answers:
                pieces = self.split_at_answers(messages, chat_template=chat_template, **text_only)
                messages[0] = {**messages[0], "pieces": pieces}
            return messages

        template = PIECES_TEMPLATE if tags_answers else chat_template
        if is_one_conversation(conversation):
            return super().apply_chat_template(prepared(conversation), template, **kwargs)
        return super().apply_chat_template(list(map(prepared, conversation)), template, **kwargs)

    def split_at_answers(self, conversation: Sequence[Message], **kwargs: Any) -> list[str]:
        """A conversation's text in pieces. Every second one is an assistant's turn, with the token that ends it."""
        messages = prepare_messages(conversation, self._plain_text.escape)
        return split_at_answers(messages, partial(super().apply_chat_template, **kwargs), self.tokenizer)

    def replace_image_token(self, image_inputs: BatchFeature, image_idx: int, **kwargs: Any) -> str:
        rows, columns = map(int, image_inputs["tile_grids"][image_idx])
        return self.write_image(rows, columns, self.image_seq_length)

    def write_image(self, rows: int, columns: int, tokens_per_tile: int) -> str:
        return TileMarkers(**self.tile_markers).write(rows, columns, self.image_token * tokens_per_tile)

    def _get_num_multimodal_tokens(
        self, image_sizes: Sequence[tuple[int, int]] | None = None, **kwargs: Any
    ) -> MultiModalData:
        """Tells a serving engine how long images of these (height, width) will be."""
        tiles = [self.image_processor.get_number_of_image_patches(*size, kwargs) for size in image_sizes or []]
        return MultiModalData(num_image_tokens=[n * self.image_seq_length for n in tiles], num_image_patches=tiles)

    @property
    def unused_input_names(self) -> list[str]:
        return ["tile_grids"]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"auto_map": {"AutoProcessor": "processing_leo.LeoProcessor"}}

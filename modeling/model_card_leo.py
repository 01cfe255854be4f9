"""The section of a LEO's model card that follows from its config."""

import os
import re
from pathlib import Path

from ..configuration.configuration_leo import TOWERS, LeoConfig

START = "<!-- leofusion: rewritten on every save -->"
END = "<!-- leofusion: end -->"
METADATA = "---\nlibrary_name: transformers\npipeline_tag: image-text-to-text\ntags:\n- leo\n- leofusion\n---\n"
FUSIONS = {
    "interleave": "Their tokens are interleaved, tile by tile.",
    "sequence": "Their tokens are concatenated along the sequence, tile by tile.",
    "channel": "Their tokens are concatenated along the channels.",
}
USAGE = """```python
from transformers import AutoModel, AutoProcessor

model = AutoModel.from_pretrained(repo_or_folder, trust_remote_code=True)
processor = AutoProcessor.from_pretrained(repo_or_folder, trust_remote_code=True)
content = [{"type": "image", "path": "photo.jpg"}, {"type": "text", "text": "What is this?"}]
inputs = processor.apply_chat_template(
    [{"role": "user", "content": content}],
    add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt",
)
print(processor.decode(model.generate(**inputs, max_new_tokens=40)[0], skip_special_tokens=True))
```"""


def describe(config: LeoConfig) -> str:
    lines = ["# LEO", "", f"A vision-language model with two vision towers. {FUSIONS[config.fusion]}", ""]
    for tower in config.untrained_projectors:
        if tower in config.active_towers:
            lines += [f"**The {tower} projector is untrained.** Train it before you rely on any answer.", ""]
    lines += ["| Tower | Architecture | Input | Tokens a tile | Projector |", "|---|---|---|---|---|"]
    for tower in TOWERS:
        branch = config.branch(tower)
        tokens = branch.tokens_per_side**2 if tower in config.active_towers else "switched off"
        lines.append(
            f"| {tower} | {branch.vision_config.model_type} | {branch.image_size} px | {tokens} | {branch.projector} |"
        )
    if config.sources:
        lines += ["", "It holds weights from these models, whose licences apply:", ""]
        lines += [f"- {part.replace('_', ' ')}: `{source}`" for part, source in config.sources.items()]
    if config.training_history:
        lines += ["", "| Stage | Rows | Steps | Trained |", "|---|---|---|---|"]
        for run in config.training_history:
            lines.append(f"| {run['stage']} | {run['rows']:,} | {run['steps']:,} | {', '.join(run['trained'])} |")
    return "\n".join([*lines, "", USAGE])


def write_model_card(config: LeoConfig, folder: str | os.PathLike[str]) -> None:
    """Put our section at the top of README.md, or bring it up to date. What others wrote there stays."""
    path = Path(folder, "README.md")
    card = path.read_text(encoding="utf-8") if path.exists() else METADATA
    start, end = _section_span(card)
    path.write_text(f"{card[:start]}{START}\n{describe(config)}\n{END}\n{card[end:]}", encoding="utf-8")


def _section_span(card: str) -> tuple[int, int]:
    """Where our section is, or else the place for it: after any metadata."""
    if section := re.search(f"{START}.*?{END}\n?", card, flags=re.DOTALL):
        return section.span()
    if metadata := re.match(r"---\n.*?\n---\n", card, flags=re.DOTALL):
        return metadata.end(), metadata.end()
    return 0, 0

"""Installs the four root folders as `leofusion.<folder>`, and `src` as the rest."""

from pathlib import Path

from setuptools import find_packages, setup

REMOTE_CODE = ["configuration", "modeling", "processing", "pipelines"]
SERVE = ["pydantic>=2.14", "starlette>=1.11", "uvicorn>=0.59"]

setup(
    name="leofusion",
    version="0.4.0",
    description="Answer questions about images with LEO and V3Fusion, through the Hugging Face interfaces",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    packages=find_packages("src") + [f"leofusion.{folder}" for folder in REMOTE_CODE],
    package_dir={
        "leofusion": "src/leofusion",
        "leofusion_cli": "src/leofusion_cli",
        **{f"leofusion.{folder}": folder for folder in REMOTE_CODE},
    },
    package_data={
        "leofusion": ["py.typed", "default_ensemble/*", "training/recipes/*.yaml", "serving/page/*", "reviewing/page/*"]
    },
    entry_points={
        "console_scripts": ["leofusion = leofusion_cli.main:main"],
        "lmms_eval.models": ["leofusion = leofusion_cli.harness_manifest:manifest"],
    },
    install_requires=[
        "accelerate>=1.16",
        "bitsandbytes>=0.51; (sys_platform == 'linux' and platform_machine in 'x86_64 aarch64')"
        " or (sys_platform == 'win32' and platform_machine == 'AMD64')"
        " or (sys_platform == 'darwin' and platform_machine == 'arm64')",
        "charset-normalizer>=3.5",
        "datasets>=5.2",
        "filelock",  # no floor: lmms-eval needs version 3
        "huggingface-hub>=2.9",
        "matplotlib>=3.11",
        "openpyxl>=3.1",
        "peft>=0.22",
        "pillow>=13.1",
        "pillow-heif>=1.10",
        "protobuf>=6",  # lmms-eval needs a wandb that stops there
        "pygad>=3.9",
        "pypdfium2>=5.16",
        "pyyaml>=6.0",
        "rapidfuzz>=4.1",
        "safetensors>=0.8",
        "scikit-learn>=1.10",
        "scipy>=1.18",
        "torch>=2.16",
        "torchvision>=0.29.2",
        "tqdm>=4.70",
        "transformers>=5.27.1,<6",
    ],
    extras_require={
        "lmms-eval": ["lmms-eval>=0.7.3,<0.8", "filelock<4"],  # it patches a private module of filelock 3
        "metrics": ["nltk>=3.10", "pycocoevalcap>=1.2"],
        "serve": SERVE,
        "test": [
            "gguf>=0.19",
            "hypothesis>=6.179",
            "openai>=3.77",
            "playwright>=1.66",
            "pytest>=9.2",
            "sentencepiece>=0.2.3",
            "transformers[serving]",
            *SERVE,
        ],
        "dev": ["build>=1.6", "import-linter>=2.18", "mypy>=2.5", "psutil>=7.2", "pytest-xdist>=3.9", "ruff>=0.17"],
    },
)

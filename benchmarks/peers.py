"""Import other counters so that they download nothing."""

import importlib.util
import os
from pathlib import Path
from typing import Any


def offline_litellm() -> Any:
    """LiteLLM, with its own copies of the model table and of tiktoken's vocabularies."""
    spec = importlib.util.find_spec("litellm")
    if spec is None or spec.origin is None:
        raise SystemExit("The peers are not installed. Install the `bench` extra.")
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(spec.origin).parent / "litellm_core_utils" / "tokenizers")
    import litellm

    litellm.disable_hf_tokenizer_download = True
    litellm.telemetry = False
    litellm.suppress_debug_info = True
    return litellm

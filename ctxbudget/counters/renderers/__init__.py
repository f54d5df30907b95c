"""How each model family writes a request into its prompt. `style` in `families.toml` names the renderer."""

from ctxbudget.counters.renderers.base import Renderer
from ctxbudget.counters.renderers.claude import ClaudeRenderer
from ctxbudget.counters.renderers.gemini import GeminiRenderer
from ctxbudget.counters.renderers.openai import OpenAIRenderer

RENDERERS: dict[str, type[Renderer]] = {
    "generic": Renderer,
    "openai": OpenAIRenderer,
    "claude": ClaudeRenderer,
    "gemini": GeminiRenderer,
}

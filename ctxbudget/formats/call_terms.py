"""The terms on which a call is made: region, retention, routing, guardrails, billing, and whatever is not known yet.

A request of our own carries the same conversation, so it has to have the same terms. They are what is left of a body
without the fields below. Gateways take one provider's fields in another's format, so there is one list for all.
"""

from ctxbudget.core.parts import JSON

_OF_THE_CONTENT = """
    model model_id models fallbacks route agent agent_config
    messages input input_mode contents prompt prompt_variables system system_instruction instructions personality
    tools functions tool_choice function_call tool_config parallel_tool_calls max_tool_calls mcp_servers container
    environment plugins web_search_options search_parameters enable_search data_sources documents prediction
    previous_response_id previous_interaction_id conversation thread cached_content continuation_token resumption
    fallback_credit_token context_management compaction truncation transforms cache_control diagnostics prewarm
    comparison_response_id continue_final_message add_generation_prompt
"""
_OF_THE_REPLY = """
    stream stream_options stream_processing_mode background background_options webhook_config include echo
    n best_of max_tokens max_completion_tokens max_output_tokens max_new_tokens min_tokens n_predict
    stop stop_sequences stop_token_ids ignore_eos temperature top_p top_k min_p seed random_seed logit_bias logprobs
    top_logprobs frequency_penalty presence_penalty repetition_penalty generation_config inference_config
    response_format response_mime_type response_modalities modalities audio image image_config text verbosity
    output_config output_format grammar json_schema structured_outputs guided_json guided_regex guided_choice
    guided_grammar additional_model_response_field_paths speed performance_config
    thinking thinking_budget enable_thinking reasoning reasoning_effort reasoning_config include_reasoning
"""
_MIXED = "additional_model_request_fields guardrail_config prompt_cache_options extra_body"
"""Objects that hold terms beside fields of those two kinds."""


def _spelled_alike(names: str) -> str:
    return names.replace("_", "").lower()


_LEFT_OUT = frozenset(_spelled_alike(_OF_THE_CONTENT + _OF_THE_REPLY).split())
_SIFTED = frozenset(_spelled_alike(_MIXED).split())


def call_terms(body: JSON) -> JSON:
    """The fields of a request that are about neither its content nor its reply."""
    terms = {}
    for key, value in body.items():
        if (name := _spelled_alike(key)) in _SIFTED and isinstance(value, dict):
            value = call_terms(value) or None
        if name not in _LEFT_OUT and value is not None:
            terms[key] = value
        elif name == "generationconfig" and isinstance(value, dict):
            routing = {inner: each for inner, each in value.items() if _spelled_alike(inner) == "routingconfig"}
            terms |= {key: routing} if routing else {}
    return terms

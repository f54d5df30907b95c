"""Write one conversation in any of the wire formats."""

import json
import random

WORDS = (
    "the order was shipped from our northern warehouse before the customer asked about a refund and support checked "
    "each invoice against stock records while engineers traced a slow query through billing service logs last week"
).split()
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def prose(words, seed=0):
    """About one token a word."""
    return " ".join(random.Random(seed).choices(WORDS, k=words))


class Chat:
    api, model, key = "openai.chat", "gpt-5.6-terra", "messages"

    def user(self, text):
        return [{"role": "user", "content": text}]

    def reply(self, text):
        return [{"role": "assistant", "content": text}]

    def calls(self, ids, name="search"):
        function = {"name": name, "arguments": '{"query": "orders"}'}
        return [{"role": "assistant", "tool_calls": [{"id": i, "type": "function", "function": function} for i in ids]}]

    def results(self, texts, name="search"):
        return [{"role": "tool", "tool_call_id": i, "content": text} for i, text in texts.items()]

    def step(self, id_, text, name="search"):
        return self.calls([id_], name) + self.results({id_: text}, name)

    def tool(self, name):
        return {"type": "function", "function": {"name": name, "description": "Look up.", "parameters": SCHEMA}}

    def request(self, messages, system=None, tools=("search",), **extra):
        body = {"model": self.model, self.key: list(messages)}
        if tools:
            body["tools"] = [self.tool(name) for name in tools]
        if system is not None:
            self.set_system(body, system)
        return body | extra

    def set_system(self, body, system):
        body["messages"].insert(0, {"role": "system", "content": system})

    def __repr__(self):
        return self.api


class Responses(Chat):
    api, key = "openai.responses", "input"

    def calls(self, ids, name="search"):
        return [{"type": "function_call", "call_id": i, "name": name, "arguments": '{"query": "orders"}'} for i in ids]

    def results(self, texts, name="search"):
        return [{"type": "function_call_output", "call_id": i, "output": text} for i, text in texts.items()]

    def tool(self, name):
        return {"type": "function", **super().tool(name)["function"]}

    def set_system(self, body, system):
        body["instructions"] = system


class Anthropic(Chat):
    api, model = "anthropic.messages", "claude-sonnet-4-6"

    def calls(self, ids, name="search"):
        uses = [{"type": "tool_use", "id": i, "name": name, "input": {"query": "orders"}} for i in ids]
        return [{"role": "assistant", "content": uses}]

    def results(self, texts, name="search"):
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, text in texts.items()]
        return [{"role": "user", "content": blocks}]

    def tool(self, name):
        return {"name": name, "description": "Look up.", "input_schema": SCHEMA}

    def request(self, messages, system=None, tools=("search",), **extra):
        return super().request(messages, system, tools, **{"max_tokens": 100, **extra})

    def set_system(self, body, system):
        body["system"] = system


class Gemini(Chat):
    api, model, key = "gemini.generate", "gemini-3.5-flash", "contents"

    def user(self, text):
        return [{"role": "user", "parts": [{"text": text}]}]

    def reply(self, text):
        return [{"role": "model", "parts": [{"text": text}]}]

    def calls(self, ids, name="search"):
        parts = [{"functionCall": {"id": i, "name": name, "args": {"query": "orders"}}} for i in ids]
        parts[0]["thoughtSignature"] = "c2lnbmVk"
        return [{"role": "model", "parts": parts}]

    def results(self, texts, name="search"):
        parts = [{"functionResponse": {"id": i, "name": name, "response": {"result": t}}} for i, t in texts.items()]
        return [{"role": "user", "parts": parts}]

    def tool(self, name):
        return {"functionDeclarations": [super().tool(name)["function"]]}

    def set_system(self, body, system):
        body["systemInstruction"] = {"parts": [{"text": system}]}


class Interactions(Responses):
    api, model = "gemini.interactions", "gemini-3.5-flash"

    def user(self, text):
        return [{"type": "user_input", "content": [{"type": "text", "text": text}]}]

    def reply(self, text):
        return [{"type": "model_output", "content": [{"type": "text", "text": text}]}]

    def calls(self, ids, name="search"):
        return [{"type": "function_call", "id": i, "name": name, "arguments": {"query": "orders"}} for i in ids]

    def results(self, texts, name="search"):
        return [{"type": "function_result", "call_id": i, "name": name, "result": t} for i, t in texts.items()]

    def set_system(self, body, system):
        body["system_instruction"] = system


CHAT, RESPONSES, ANTHROPIC, GEMINI, INTERACTIONS = DIALECTS = Chat(), Responses(), Anthropic(), Gemini(), Interactions()


def agent(dialect, steps, words=450):
    """A task and its tool steps."""
    messages = dialect.user("TASK: find the late orders.")
    for number in range(steps):
        messages += dialect.step(f"call_{number}", f"RESULT{number}: {prose(words, number)}")
    return messages


def chat(dialect, turns, words=200):
    """Answered turns, and a new question."""
    messages = []
    for number in range(turns):
        messages += dialect.user(f"ASK{number}: {prose(words // 2, number)}")
        messages += dialect.reply(f"SAY{number}: {prose(words // 2, -number)}")
    return messages + dialect.user("NEWEST question")


def text(value):
    return json.dumps(value, ensure_ascii=False)

"""A language model as the expert."""

from model_store.remote.chat import ChatClient, ChatOptions
from service.experts.url import RemoteExpert


class LlmExpert(RemoteExpert):
    kind = "llm"
    client, Options = ChatClient, ChatOptions

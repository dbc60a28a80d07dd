"""The bodies of requests. A parameter that is not here is refused, as is a value that would not be obeyed."""

from itertools import islice
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

_MOST_PARAMETERS = 64
_Item = TypeVar("_Item")

List = Annotated[list[_Item], Field(fail_fast=True)]
SomeOf = Annotated[list[_Item], Field(min_length=1, fail_fast=True)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
TokenIds = SomeOf[Annotated[int, Field(ge=0, lt=2**31)]]
Stop = Annotated[str, Field(min_length=1, max_length=256)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
Nothing = Annotated[list[Any], Field(max_length=0)]
TopCount = Annotated[int, Field(ge=0, le=20)]


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        # So many have an unknown one among them, and each more would only be another error to describe.
        return dict(islice(((name, value) for name, value in given.items() if value is not None), _MOST_PARAMETERS))


# OpenAI's protocol.


class ModelRequest(Form):
    model: str
    user: str | None = Field(None, description="Names the end user to OpenAI, and asks for nothing.")


class EmbeddingRequest(ModelRequest):
    input: str | SomeOf[str] | TokenIds | SomeOf[TokenIds]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None


class Document(Form):
    text: str


class RerankRequest(ModelRequest):
    query: str
    documents: SomeOf[str | Document]
    top_n: Count | None = None
    return_documents: bool = False


class StreamOptions(Form):
    include_usage: bool = False


class JsonSchema(Form):
    name: str = ""
    description: str = ""
    strict: bool = Field(True, description="The schema is always followed strictly.")
    schema_: dict[str, Any] = Field({}, alias="schema")


class ResponseFormat(Form):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _schema_goes_with_its_type(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("json_schema goes with the type json_schema, and only with that")
        return self


class GenerationRequest(ModelRequest):
    max_tokens: Count | None = None
    n: Count = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    stop: Stop | Annotated[list[Stop], Field(max_length=16, fail_fast=True)] = []
    response_format: ResponseFormat = ResponseFormat(type="text")
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: Share | None = None
    top_k: Count | None = None
    min_p: Share | None = None
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    repetition_penalty: Annotated[float, Field(gt=0, le=100)] | None = None
    logit_bias: dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]] = Field(
        {}, fail_fast=True
    )


class CompletionRequest(GenerationRequest):
    prompt: str | SomeOf[str] | TokenIds | SomeOf[TokenIds]
    logprobs: TopCount | None = None
    echo: Literal[False] = False
    best_of: Literal[1] = 1


class TextPart(Form):
    type: Literal["text"]
    text: str


class Message(Form):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | List[TextPart]
    name: str | None = None
    annotations: Nothing = []
    parsed: Any = Field(None, description="The copy of the content that OpenAI's client adds.")


class ChatRequest(GenerationRequest):
    messages: SomeOf[Message]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopCount | None = None
    store: Literal[False] = False
    tools: Nothing = []
    tool_choice: Literal["none"] = "none"


# The Open Inference Protocol.


class InputParameters(Form):
    binary_data_size: Annotated[int, Field(ge=0)] | None = None


class InputTensor(Form):
    name: str
    datatype: str
    shape: Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(max_length=32, fail_fast=True)]
    data: list[Any] | None = None
    parameters: InputParameters = InputParameters()


class OutputParameters(Form):
    binary_data: bool | None = None


class WantedOutput(Form):
    name: str
    parameters: OutputParameters = OutputParameters()


class InferenceParameters(Form):
    binary_data_output: bool = False
    timeout: Annotated[int, Field(ge=0, lt=2**48, description="In microseconds. 0 means none.")] = 0


class InferenceRequest(Form):
    id: str | None = None
    inputs: List[InputTensor]
    outputs: List[WantedOutput] = []
    parameters: InferenceParameters = InferenceParameters()

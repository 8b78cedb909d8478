import instructor
from openai import OpenAI
from pydantic import BaseModel
from task import MODEL, QUESTION, expect, user


class Capital(BaseModel):
    city: str


options = {"model": MODEL, "response_model": Capital, "max_retries": 1}
for mode, what in ((instructor.Mode.TOOLS, "tools"), (instructor.Mode.JSON, "structured")):
    client = instructor.from_openai(OpenAI(max_retries=0), mode=mode)
    expect(what, client.create(messages=user(QUESTION), **options).city)
    *_, last = client.create_partial(messages=user(QUESTION), **options)
    expect("stream", last.city)

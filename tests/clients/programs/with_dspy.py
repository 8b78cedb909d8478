import dspy
from task import MODEL, QUESTION, WEATHER, expect, expect_weather, get_weather

model = dspy.LM(f"openai/{MODEL}", cache=False, num_retries=0)
dspy.configure(lm=model, adapter=dspy.ChatAdapter(use_json_adapter_fallback=False))

[reply] = model(QUESTION)
expect("text", reply if isinstance(reply, str) else reply["text"])
predict = dspy.Predict("question -> city")
expect("structured", predict(question=QUESTION).city)
*chunks, _ = dspy.streamify(predict, async_streaming=False)(question=QUESTION)
expect("stream", "".join(chunk.choices[0].delta.content or "" for chunk in chunks))
with dspy.context(adapter=dspy.JSONAdapter()):
    expect("structured", predict(question=QUESTION).city)
agent = dspy.ReAct("question -> forecast", tools=[get_weather], max_iters=3)
expect_weather("tools", agent(question=WEATHER).forecast)

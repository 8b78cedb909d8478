"""`--model PROVIDER/MODEL` sets up a node from the provider's usual variables."""

from scripted import say


def test_one_flag_and_the_usual_variables_reach_a_provider(ghost, model):
    model.script = say("Hello there")
    ghost.env |= {"OPENROUTER_BASE_URL": model.url, "OPENROUTER_API_KEY": "sk-or-1"}
    done = ghost.run("ask", "Hi", "--model", "openrouter/qwen/qwen3")
    assert done.stdout.strip() == "Hello there"
    assert (model.calls[0]["model"], model.keys[0]) == ("qwen/qwen3", "Bearer sk-or-1")


def test_a_missing_key_and_a_url_that_is_our_own_are_refused(ghost):
    ghost.env = {name: value for name, value in ghost.env.items() if "OPENAI" not in name}
    done = ghost.run("ask", "Hi", "--model", "openai/m")
    assert done.returncode == 2 and "OPENAI_API_KEY" in done.stderr
    ghost.env["OPENAI_BASE_URL"] = "http://localhost:8123/v1"
    done = ghost.run("serve", "--port", "8123", "--model", "openai/m")
    assert done.returncode == 2 and "where ghostswarm itself listens" in done.stderr

import pytest
from harness import Ghost
from scripted import Model, say


@pytest.fixture
def ghost(tmp_path):
    ghost = Ghost(tmp_path)
    yield ghost
    if ghost.process:
        if ghost.process.poll() is None:
            assert ghost.stop() == 0
        assert "panicked" not in ghost.log


@pytest.fixture
def models():
    made = []

    def make(script=None):
        made.append(Model(script or say("Hi")))
        return made[-1]

    yield make
    for model in made:
        model.die()


@pytest.fixture
def model(models):
    return models()

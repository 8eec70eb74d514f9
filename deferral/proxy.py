"""deferral proxy: `serve --learn` with a goal, behind OpenAI's chat completions."""

from model_store.errors import exit_on_error
from service.__main__ import serve
from service.settings import ProxySettings
from training.command_line import needs_extra


def main() -> None:
    with exit_on_error():
        settings = ProxySettings.from_command_line("deferral proxy")
        if len(settings.classes) == 1:  # A file.
            with needs_extra("train"):
                from training.data.sources.stated_classes import read_classes

            settings = settings.model_copy(update={"classes": tuple(read_classes(settings.classes))})
        serve(settings)


if __name__ == "__main__":
    main()

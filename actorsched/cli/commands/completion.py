"""`completion`."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes Tab complete in a shell.

    \b
      actorsched completion bash >> ~/.bashrc
      actorsched completion zsh >> ~/.zshrc
      actorsched completion fish > ~/.config/fish/completions/actorsched.fish
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell)
    assert kind is not None
    if shell == "zsh":
        print("(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }")
    root = click.get_current_context().find_root().command
    script = kind(root, {}, "actorsched", "_ACTORSCHED_COMPLETE").source()
    # Otherwise fish cuts a word at its comma.
    print(script.replace('string split ","', 'string split -m 1 ","'))

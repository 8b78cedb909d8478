//! `ghostswarm completions`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;

#[derive(Args)]
#[command(after_help = "\
To install it:
  ghostswarm completions bash > ~/.local/share/bash-completion/completions/ghostswarm
  ghostswarm completions zsh > ~/.zfunc/_ghostswarm    (a folder in $fpath)
  ghostswarm completions fish > ~/.config/fish/completions/ghostswarm.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn print(self) -> Result<()> {
        // Written straight to a pipe that closes, the generator would panic.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "ghostswarm", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

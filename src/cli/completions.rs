//! `ghostswarm completions`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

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
    pub fn print(self, mut command: Command) -> Result<()> {
        // Generate into a buffer, because the generator panics if it writes to a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "ghostswarm", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

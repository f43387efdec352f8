//! `steptrace completions`: a script that teaches a shell the commands and their options.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Arguments, Outcome, output};

/// Print the script that completes this tool's commands in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace completions bash > ~/.local/share/bash-completion/completions/steptrace")]
pub(crate) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        // The generator panics if a write fails, so it does not get stdout itself.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "steptrace", &mut script);
        output::print(|out| out.write_all(&script))?;
        Ok(Outcome::Done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words of the tool's command in a line of shell.
    fn invocation(line: &str) -> Option<Vec<String>> {
        let words = shlex::split(line)?.into_iter().skip_while(|word| word != "steptrace");
        Some(words.take_while(|word| !word.starts_with(['|', '>', '&'])).collect())
    }

    #[test]
    fn the_help_of_each_command_has_an_example_that_parses() {
        for command in Arguments::command().get_subcommands_mut().filter(|command| !command.is_hide_set()) {
            let (name, help) = (command.get_name().to_owned(), command.render_long_help().to_string());
            let (_, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("{name} has no example"));
            let own = |words: &Vec<String>| words.get(1) == Some(&name);
            let examples: Vec<_> = examples.lines().filter_map(invocation).filter(own).collect();
            assert!(!examples.is_empty(), "no example of {name} runs it");
            for words in examples {
                Arguments::command().try_get_matches_from(&words).unwrap_or_else(|error| panic!("{words:?}: {error}"));
            }
        }
    }
}

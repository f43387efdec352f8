//! The commands that are shown without their output.

use clap::error::ErrorKind;

use super::{Page, assert_none};

/// The uses of the tool in a line of shell. A word after it that is not in lower case stands for any command.
fn uses(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_default();
    let commands = words.split(|word| ["|", "&", "&&", "||", ">", ">>", "<", "2>"].contains(&word.as_str()));
    let commands = commands.flat_map(|words| words.split_inclusive(|word| word.ends_with(';')));
    let of_tool = commands.filter_map(|words| Some(&words[words.iter().position(|word| word == "steptrace")?..]));
    of_tool
        .filter(|words| words.get(1).is_some_and(|word| word.starts_with(char::is_lowercase)))
        .map(|words| words.iter().map(|word| word.trim_end_matches(';').to_owned()).collect())
        .collect()
}

fn errors(line: &str) -> impl Iterator<Item = clap::Error> {
    uses(line).into_iter().filter_map(|words| steptrace_cli::check(words).err()).filter(clap::Error::use_stderr)
}

#[test]
fn the_commands_parse() {
    let mut faults = Vec::new();
    for page in Page::all() {
        let fault = |line: &str, error| format!("{}: {line}\n{error}", page.path.display());
        for block in page.blocks("sh").map(|block| block.replace("\\\n", "")) {
            faults.extend(block.lines().flat_map(|line| errors(line).map(|error| fault(line, error))));
        }
        // In a sentence, a command can lack arguments or have placeholders for them.
        let is_unknown =
            |error: &clap::Error| matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand);
        for code in page.prose().split('`').skip(1).step_by(2).filter(|code| code.starts_with("steptrace ")) {
            faults.extend(errors(code).filter(is_unknown).map(|error| fault(code, error)));
        }
    }
    assert_none(&faults);
}

#[test]
fn a_wrong_command_is_found_anywhere_in_a_line() {
    for line in
        ["steptrace sumary", "A=1 ./job && steptrace steps --tpo 3 | head", "for a in b; do steptrace export; done"]
    {
        assert_eq!(errors(line).count(), 1, "{line}");
    }
    assert_eq!(errors("steptrace completions bash > file  # steptrace never").count(), 0);
}

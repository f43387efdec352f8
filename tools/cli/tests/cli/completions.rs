use crate::tool::{command, run};

#[test]
fn each_shell_gets_a_script_with_the_options() {
    for shell in ["bash", "elvish", "fish", "PowerShell", "zsh"] {
        assert!(run(command().args(["completions", shell])).exits(0).stdout.contains("all-runs"), "{shell}");
    }
    run(command().args(["completions", "csh"])).exits(2).says("zsh");
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_commands_and_options() {
    let script = run(command().args(["completions", "bash"])).exits(0).stdout;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let press_tab = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _steptrace "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    for (words, expected) in [(&["inf"][..], "info\n"), (&["info", "--all"], "--all-runs\n")] {
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", press_tab]).arg(file.path()).arg("steptrace").args(words);
        assert_eq!(run(&mut bash).exits(0).stdout, expected);
    }
}

//! The links between pages, and to the checkout's files.

use super::{Page, assert_none, in_checkout};

/// The anchor that GitHub gives each heading.
fn anchors(page: &Page) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    page.prose().lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

fn resolves(page: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    in_checkout(&path).exists() && (anchor.is_empty() || anchors(&Page::read(path)).iter().any(|known| known == anchor))
}

#[test]
fn the_links_resolve() {
    let mut faults = Vec::new();
    for page in Page::all().chain([Page::read("CHANGELOG.md")]) {
        let outside_code: String = page.prose().split('`').step_by(2).collect();
        let links = outside_code.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        let broken = links.filter(|link| !link.contains("://") && !resolves(&page, link));
        faults.extend(broken.map(|link| format!("{}: {link} leads nowhere", page.path.display())));
    }
    assert_none(&faults);
}

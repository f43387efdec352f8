//! `steptrace sql`

use std::io::{self, Write};

use steptrace_format::syntax::{self, Expected};

use crate::{Outcome, WrongUsage, output};

#[derive(clap::ValueEnum, Clone, Copy)]
enum Engine {
    Duckdb,
    Spark,
}

const VIEWS: &str = "views";
const QUERIES: [(&str, &str); 3] = [
    ("op_totals", include_str!("../../sql/op_totals.sql")),
    ("slowest_steps", include_str!("../../sql/slowest_steps.sql")),
    ("stragglers", include_str!("../../sql/stragglers.sql")),
];

/// Print SQL for the tables of a Parquet export
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  steptrace sql stragglers --tables /shared/tables | duckdb\n  \
                        steptrace sql views --engine spark --tables /shared/tables > views.sql")]
pub(crate) struct Sql {
    /// Any of views, op_totals, slowest_steps and stragglers [default: all]
    #[arg(value_name = "NAME", value_parser = parse_name)]
    names: Vec<&'static str>,
    /// The folder of the export. With it the views come first, so that the script runs as it is
    #[arg(long, value_name = "FOLDER")]
    tables: Option<String>,
    /// Which engine the views are for. The queries run on both
    #[arg(long, default_value = "duckdb", ignore_case = true)]
    engine: Engine,
}

fn parse_name(text: &str) -> Result<&'static str, Expected> {
    let letters = |name: &str| syntax::normalize(name).trim_end_matches(".sql").replace(['_', '-'], "");
    let mut names = QUERIES.iter().map(|query| query.0).chain([VIEWS]);
    names.find(|name| letters(name) == letters(text)).ok_or(Expected("views, op_totals, slowest_steps or stragglers"))
}

impl Engine {
    fn write_views(self, out: &mut dyn Write, folder: Option<&str>) -> io::Result<()> {
        let script = match self {
            Self::Duckdb => include_str!("../../sql/views_duckdb.sql"),
            Self::Spark => include_str!("../../sql/views_spark.sql"),
        };
        // The first line says how to name the folder.
        let (Some(folder), Some((_, views))) = (folder, script.split_once('\n')) else {
            return out.write_all(script.as_bytes());
        };
        match self {
            Self::Duckdb => write!(out, "SET VARIABLE tables = '{}';\n{views}", folder.replace('\'', "''")),
            Self::Spark => {
                write!(out, "{}", views.replace("${tables}", &folder.replace('\\', r"\\").replace('\'', r"\'")))
            }
        }
    }
}

impl Sql {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        if self.tables.as_ref().is_some_and(|folder| folder.is_empty() || folder.contains(output::is_obeyed)) {
            return Err(WrongUsage("--tables takes a folder's name, without control characters".to_owned()).into());
        }
        let is_wanted = |name| self.names.is_empty() || self.names.contains(&name);
        output::print(|out| {
            let has_views = is_wanted(VIEWS) || self.tables.is_some();
            if has_views {
                self.engine.write_views(out, self.tables.as_deref())?;
            }
            for (place, (_, query)) in QUERIES.iter().filter(|query| is_wanted(query.0)).enumerate() {
                write!(out, "{}{query}", if has_views || place > 0 { "\n" } else { "" })?;
            }
            Ok(())
        })?;
        Ok(Outcome::Done)
    }
}

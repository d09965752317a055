//! Writes files: whole or not at all, and with users' text safe to open in a spreadsheet.

use std::borrow::Cow;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

/// What makes a spreadsheet take a cell for a formula (OWASP, "CSV Injection").
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

fn needs_guard(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA_STARTS)
}

/// Users' text as a CSV cell: an apostrophe goes before what a spreadsheet would run.
pub fn guarded(text: &str) -> Cow<'_, str> {
    if needs_guard(text) { format!("'{text}").into() } else { text.into() }
}

/// Keeps an I/O error's kind, which `csv`'s own conversion hides, so that a closed pipe is known.
pub(crate) fn io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

/// Undoes [`guarded`].
pub(crate) fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_guard(text)).unwrap_or(cell)
}

/// Writes `path` through `write`, gzipped if its name ends in `.gz`. A file that is already there
/// stays as it was unless all goes well.
pub fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let gzip = path.extension().is_some_and(|extension| extension == "gz");
    replace(path, |file| {
        if gzip {
            let mut out = BufWriter::new(GzEncoder::new(file, Compression::fast()));
            write(&mut out)?;
            out.into_inner()?.try_finish()
        } else {
            let mut out = BufWriter::new(file);
            write(&mut out)?;
            out.flush()
        }
    })
    .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// Refuses one file named twice, as when an output would overwrite an input.
pub fn distinct(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<()> {
    let mut seen = Vec::new();
    for path in paths {
        let (path, real) = (path.as_ref(), resolved(path.as_ref())?);
        if seen.contains(&real) {
            let cause = "is named twice; each input and output needs a file of its own";
            return Err(io::Error::other(format!("{} {cause}", path.display())));
        }
        seen.push(real);
    }
    Ok(())
}

/// Refuses, before any long work, outputs that have no folder or would overwrite an input.
pub fn check_outputs<'a>(
    inputs: impl IntoIterator<Item = &'a PathBuf>,
    outputs: &[&'a Option<PathBuf>],
) -> io::Result<()> {
    let mut outputs = outputs.iter().copied().flatten();
    distinct(inputs.into_iter().chain(outputs.clone()))?;
    outputs.try_for_each(|path| match resolved(path)?.parent().is_some_and(Path::is_dir) {
        true => Ok(()),
        false => Err(io::Error::other(format!("{}: no such folder", path.display()))),
    })
}

/// Past any symbolic link, if the file exists.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    if path == "/dev/stdout" {
        // Opening it anew would give a second offset, and what is printed next would overwrite this.
        return fill(&io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A pipe or a device is written to and never replaced.
        return fill(&File::options().append(true).open(path)?);
    }
    let path = resolved(path)?;
    let folder = path.parent().unwrap_or(&path);
    let permissions = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let new = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
    fill(new.as_file())?;
    new.persist(path)?;
    Ok(())
}

//! Reads Moving AI maps, micromouse files and plain text mazes.

use std::path::Path;

use super::{Grid, MAX_SIDE};
use crate::input::numbered_lines;
use crate::{Error, Result};

/// A line of the file with its number.
type Line<'a> = (usize, &'a str);

/// What a spreadsheet or a typist puts between tiles.
const SEPARATORS: [char; 5] = [',', ';', '\t', ' ', '"'];
const POSTS: [char; 4] = ['o', 'O', '+', '.'];

#[derive(Clone, Copy, PartialEq)]
enum Tile {
    Wall,
    Free,
    Goal,
}

impl Grid {
    /// Parses a map in any of the three formats. `path` only names the file in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        // Enough for the tallest micromouse file and a title, while a flood of lines is refused early.
        let lines: Vec<Line> = numbered_lines(text).take(2 * MAX_SIDE + 100).collect();
        let is_keyword = |line: &str, keyword: &str| line.trim_matches(SEPARATORS).eq_ignore_ascii_case(keyword);
        if let Some(map) = lines.iter().position(|&(_, line)| is_keyword(line, "map") && lines.iter().any(is_size_line))
        {
            moving_ai(&lines[..=map], &lines[map + 1..], path)
        } else if let Some(&(number, _)) = lines.iter().rfind(|line| is_size_line(line)) {
            Err(Error::at_line(path, number, "the header is cut off: a line `map` and the rows must follow"))
        } else if let Some(top) =
            lines.iter().position(|&(_, line)| is_micromouse(line)).filter(|_| lines.iter().any(has_wall))
        {
            micromouse(&lines[top..], path)
        } else {
            plain(&lines, path)
        }
    }
}

fn header_value<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (key, value) = line.trim_matches(SEPARATORS).split_once(SEPARATORS)?;
    key.eq_ignore_ascii_case(name).then(|| value.trim_matches(SEPARATORS))
}

fn is_size_line(&(_, line): &Line) -> bool {
    header_value(line, "height").or(header_value(line, "width")).is_some()
}

fn moving_ai(header: &[Line], rows: &[Line], path: &Path) -> Result<Grid> {
    let (map_line, _) = header[header.len() - 1];
    let side = |name: &str| {
        let found = header.iter().find_map(|&(number, line)| Some((number, header_value(line, name)?)));
        let (number, value) =
            found.ok_or_else(|| Error::at_line(path, map_line, format!("the header gives no {name}")))?;
        let side = value.parse().ok().filter(|side| (1..=MAX_SIDE).contains(side));
        side.ok_or_else(|| {
            Error::at_line(path, number, format!("the {name} must be from 1 to the limit of {MAX_SIDE}"))
        })
    };
    let (height, width) = (side("height")?, side("width")?);
    if let Some(&(number, _)) = rows.get(height) {
        return Err(Error::at_line(path, number, format!("more rows than the height of {height}")));
    }
    if rows.len() < height {
        let last = rows.last().map_or(map_line, |&(number, _)| number);
        return Err(Error::at_line(path, last, format!("the map is cut off after {} of {height} rows", rows.len())));
    }
    // In this format G is ground and S is swamp, both passable.
    tiles(rows, width, path, "`.`, `G`, `S`, `@`, `O`, `T` or `W`", |tile| match tile {
        '.' | 'G' | 'S' => Some(Tile::Free),
        '@' | 'O' | 'T' | 'W' => Some(Tile::Wall),
        _ => None,
    })
}

fn plain(lines: &[Line], path: &Path) -> Result<Grid> {
    let meaning = |tile| match tile {
        '#' => Some(Tile::Wall),
        '.' | 'S' => Some(Tile::Free),
        'G' => Some(Tile::Goal),
        _ => None,
    };
    // A row with a typing error is still mostly tiles, and must not pass for a title.
    let is_row =
        |&(_, line): &Line| 2 * letters(line).filter(|&tile| meaning(tile).is_some()).count() > letters(line).count();
    let top = lines.iter().position(is_row);
    let top =
        top.ok_or_else(|| Error::in_file(path, "not a Moving AI map, a micromouse file, or rows of `#`, `.` and `G`"))?;
    let width = letters(lines[top].1).count();
    // Nor must a row with many, right above the rest and as wide.
    let is_stray_row = |&(number, line): &Line| {
        number + 1 == lines[top].0 && !line.contains(' ') && line.contains(['#', '.']) && letters(line).count() == width
    };
    let rows = &lines[top - usize::from(lines[..top].last().is_some_and(is_stray_row))..];
    check_size(rows[0].0, width, rows.len(), path)?;
    tiles(rows, width, path, "`#`, `.` or `G`", meaning)
}

fn letters(line: &str) -> impl Iterator<Item = char> {
    line.chars().filter(|letter| !SEPARATORS.contains(letter)).map(|letter| letter.to_ascii_uppercase())
}

fn check_size(line: usize, width: usize, height: usize, path: &Path) -> Result<()> {
    if width.max(height) > MAX_SIDE {
        return Err(Error::at_line(path, line, format!("the map is past the limit of {MAX_SIDE} rows and columns")));
    }
    Ok(())
}

fn tiles(
    rows: &[Line],
    width: usize,
    path: &Path,
    known: &str,
    meaning: impl Fn(char) -> Option<Tile>,
) -> Result<Grid> {
    let (mut free, mut goals) = (Vec::new(), Vec::new());
    for &(number, row) in rows {
        let row_start = free.len();
        for letter in letters(row) {
            let tile =
                meaning(letter).ok_or_else(|| Error::at_line(path, number, format!("{letter:?} is not {known}")))?;
            if tile == Tile::Goal {
                goals.push(free.len() as u32);
            }
            free.push(tile != Tile::Wall);
        }
        let found = free.len() - row_start;
        if found != width {
            let hint = if row.trim().contains(' ') { " (a space is not a cell: write `.` for a free one)" } else { "" };
            return Err(Error::at_line(path, number, format!("this row has {found} cells, not {width}{hint}")));
        }
    }
    let mut grid = Grid::from_free_cells(width, &free);
    goals.into_iter().for_each(|goal| grid.mark_goal(goal));
    Ok(grid)
}

fn has_wall(&(_, line): &Line) -> bool {
    is_micromouse(line) && line.contains("---")
}

/// Whether it is drawn with posts and walls. One with a gap or a typing error must not pass for a title.
fn is_micromouse(line: &str) -> bool {
    let line = line.trim();
    let is_stroke = |letter: &char| POSTS.contains(letter) || "-| GgSs".contains(*letter);
    let is_drawn = 10 * line.chars().filter(is_stroke).count() >= 8 * line.chars().count();
    let has_posts = line.matches(POSTS).count() > 1 && (line.contains("---") || line.contains("   "));
    is_drawn && (has_posts || line.starts_with('|') && line.len() > 4)
}

/// Lines of posts and walls, `o---o   o`, alternate with lines of cells, `|   | G |`.
fn micromouse(lines: &[Line], path: &Path) -> Result<Grid> {
    let (first_line, border) = lines[0];
    let indent = border.len() - border.trim_start().len();
    let (width, height) = ((border.len() - indent) / 4, lines.len() / 2);
    check_size(first_line, width, height, path)?;
    let mut grid = Grid::from_free_cells(width, &vec![true; width * height]);
    for (index, &(number, line)) in lines.iter().enumerate() {
        let fault = |cause: String| Err(Error::at_line(path, number, cause));
        let line = line.get(indent..).unwrap_or_default().as_bytes();
        if line.len() != 4 * width + 1 {
            let is_open = index % 2 == 1 && line.len() < 4 * width && index + 1 < lines.len();
            let hint = if is_open { ": the wall on the right must have no gap" } else { "" };
            return fault(format!("this line has {} characters, not {}{hint}", line.len(), 4 * width + 1));
        }
        let is_last = index + 1 == lines.len();
        for (x, piece) in line.chunks(4).enumerate() {
            let (edge, inside) = (char::from(piece[0]), piece[1..].trim_ascii());
            let cell = (index / 2 * width + x) as u32;
            let is_known = match (index % 2 == 0, inside) {
                (true, b"" | b"---") => POSTS.contains(&edge),
                (false, b"" | b"G" | b"g" | b"S" | b"s") => edge == '|' || edge == ' ',
                _ => false,
            };
            if !is_known {
                return fault(format!("cannot read {:?} at character {}", String::from_utf8_lossy(piece), 4 * x + 1));
            }
            if x == width {
                continue;
            }
            if is_last && (index == 0 || index % 2 == 1) {
                return fault("the maze is cut off: it must end with a closed wall".to_owned());
            } else if is_last && inside != b"---" {
                let remedy = "close it and mark the goal with `G`, or add any rows that are missing";
                return fault(format!("the bottom wall has a gap at character {}: {remedy}", 4 * x + 2));
            }
            if edge == '|' {
                grid.build_wall(cell, 2);
            }
            match inside {
                b"---" if !is_last => grid.build_wall(cell, 0),
                b"G" | b"g" => grid.mark_goal(cell),
                _ => {}
            }
        }
    }
    Ok(grid)
}

use std::io::Write;

use dividend::env::maze::{Grid, Maze, Point};
use dividend::input::read_text;
use proptest::prelude::*;

use crate::support::{Sandbox, seeded};

const PLAIN: &str = "#####\n#..G#\n#.###\n";
const MOVING_AI: &str = "type octile\nheight 3\nwidth 5\nmap\n@@@T@\n@.G.@\nW.@@O\n";
const MICROMOUSE: &str = "o---o---o---o\n|       | G |\no   o---o   o\n| S         |\no---o---o---o\n";

fn parse(text: &str) -> dividend::Result<Grid> {
    Grid::parse(text, "m".as_ref())
}

#[test]
fn each_format_means_what_it_shows() {
    assert_eq!(parse(MOVING_AI).unwrap().with_goal(Point { x: 3, y: 1 }), parse(PLAIN));
    assert_eq!(parse(MOVING_AI).unwrap().goal_cells().count(), 0);
    let maze = Maze::new(parse(MICROMOUSE).unwrap()).unwrap().with_start(Point { x: 1, y: 0 }).unwrap();
    assert_eq!(maze.score(&maze.shortest_policy(), 0, 0).path_length, 5.0);
}

#[test]
fn a_file_of_any_length_that_ends_within_a_character_is_read_to_its_end() {
    let sandbox = Sandbox::new();
    for length in 0..200 {
        let bytes = ["é".repeat(length / 2).as_bytes(), &b"x"[..length % 2], b"\xef\xb5"].concat();
        sandbox.write("m", &bytes);
        assert_eq!(read_text(&sandbox.path("m"), 1).unwrap(), String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_gap_in_the_top_wall_loses_no_row() {
    let rows = "|           |\n+---+---+   +\n|           |\n+   +---+---+\n|         G |\n+---+---+---+\n";
    let closed = parse(&format!("+---+---+---+\n{rows}")).unwrap();
    for top in ["+   +---+---+", "+---+---+   +", "+   +   +   +"] {
        assert_eq!(parse(&format!("Good Dogs\n{top}\n{rows}")).unwrap(), closed, "{top}");
    }
}

#[test]
fn maps_as_people_save_them_read_alike() {
    let sandbox = Sandbox::new();
    for clean in [PLAIN, MOVING_AI, MICROMOUSE] {
        let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzipped.write_all(clean.as_bytes()).unwrap();
        let forms = [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
            format!("My first maze\n\n{}\n\n", clean.replace('\n', "  \n\n")).into_bytes(),
            clean.replace('\n', "\r").into_bytes(),
            clean.trim_end().to_lowercase().into_bytes(),
            clean.to_uppercase().into_bytes(),
            format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            gzipped.finish().unwrap(),
        ];
        for form in forms {
            sandbox.write("m", &form);
            assert_eq!(
                parse(&read_text(&sandbox.path("m"), 1).unwrap()),
                parse(clean),
                "{}",
                String::from_utf8_lossy(&form)
            );
        }
    }
    assert_eq!(parse("#;#;#;#;#\n#;.;.;G;#\n#;.;#;#;#\n"), parse(PLAIN));
}

#[test]
fn faults_are_named_with_their_line() {
    let cases = [
        ("#####\n#..G\n#####", "m:2: this row has 4 cells, not 5"),
        ("##x##\n#..G#", "m:1: 'X' is not"),
        ("#####\n# .G#", "m:2: this row has 4 cells, not 5 (a space"),
        ("type octile\nheight 3\nwidth 2\nmap\n..\n..", "m:6: the map is cut off after 2 of 3 rows"),
        ("type octile\nheight 1\nwidth 2\nmap\n..\n..", "m:6: more rows"),
        ("type octile\nheight 3\nwid", "m:2: the header is cut off"),
        ("height 999999999\nwidth 2\nmap\n..", "m:1: the height must be from 1 to the limit of 8192"),
        (&MICROMOUSE[..42], "m:3: the bottom wall has a gap"),
        (&MICROMOUSE[..56], "m:4: the maze is cut off"),
        (&MICROMOUSE[..50], "m:4: this line has"),
        ("+---+---+\n| G     |\n+---+   +", "m:3: the bottom wall has a gap at character 6"),
        ("+---+-_-+\n|       |\n+---+---+\n| G     |\n+---+---+", "m:1: cannot read"),
        ("+---+---+\n| G\n+---+---+", "m:2: this line has 3 characters, not 9: the wall on the right"),
        ("XX.XX\n#..G#\n#####", "m:1: 'X' is not"),
        ("", "m: not a Moving AI map"),
    ];
    crate::support::assert_refused(parse, &cases);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_damaged_map_is_refused_or_is_a_sound_maze(
        clean in prop::sample::select(vec![PLAIN, MOVING_AI, MICROMOUSE]), at in 0..70usize, length in 0..20usize, new in "[-o|#.G@ é\n0-9]{0,4}",
    ) {
        let text = format!("{}{new}{}", &clean[..at.min(clean.len())], &clean[(at + length).min(clean.len())..]);
        if let Ok(maze) = parse(&text).and_then(Maze::new) {
            prop_assert_eq!(maze.score(&maze.shortest_policy(), 0, 0).success_rate, 1.0);
        }
    }
}

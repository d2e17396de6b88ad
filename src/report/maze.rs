//! A maze policy as a PNG: its moves, its failures and the workers' regions.

use super::Picture;
use crate::env::maze::{Maze, NO_MOVE};

const WALL: u8 = 0;
const CUT_OFF: u8 = 1;
const GOAL: u8 = 2;
const LEADS_NOWHERE: u8 = 3;
const UNLEARNED: u8 = 4;
const ARROW: u8 = 5;
const FIRST_REGION: u8 = 6;
const REGION_TINTS: u32 = 7;

const PALETTE: [[u8; 3]; 13] = [
    [38, 42, 51],
    [150, 150, 150],
    [0, 170, 70],
    [222, 45, 38],
    [253, 160, 70],
    [45, 65, 110],
    [244, 247, 252],
    [176, 212, 245],
    [196, 234, 196],
    [219, 200, 242],
    [246, 240, 178],
    [168, 228, 226],
    [212, 214, 220],
];

/// Cells are as large as fits this many pixels, from 1 to 31 each.
const SIDE: usize = 1000;
/// Smaller cells get no arrow.
const LEAST_FOR_ARROW: usize = 5;

/// `moves` and `regions` have an entry for each state.
pub(crate) fn maze_picture(maze: &Maze, name: &str, moves: &[u8], regions: Option<&[u32]>) -> Picture {
    let grid = maze.grid();
    let ground = |cell| {
        if grid.is_goal(cell) {
            GOAL
        } else if grid.is_free(cell) {
            CUT_OFF
        } else {
            WALL
        }
    };
    let mut cells: Vec<(u8, u8)> = (0..grid.cell_count() as u32).map(|cell| (ground(cell), NO_MOVE)).collect();
    for (state, (&cell, length)) in maze.cells().iter().zip(maze.path_lengths(moves)).enumerate() {
        let colour = match (length, moves[state]) {
            (Some(_), _) => {
                FIRST_REGION
                    + regions.and_then(|regions| regions.get(state)).map_or(0, |region| (region % REGION_TINTS) as u8)
            }
            (None, NO_MOVE) => UNLEARNED,
            (None, _) => LEADS_NOWHERE,
        };
        cells[cell as usize] = (colour, moves[state]);
    }

    let size = ((SIDE / grid.width().max(grid.height())).clamp(1, 31) - 1) | 1;
    let width = grid.width() * size;
    let mut pixels = vec![WALL; width * grid.height() * size];
    for (cell, &(colour, action)) in (0..).zip(&cells).filter(|(_, (colour, _))| *colour != WALL) {
        let point = grid.point(cell);
        // Between two free cells, as in a micromouse maze, a wall is a line.
        let is_walled =
            |action, before: u32| size > 1 && grid.is_free(before) && grid.neighbour(cell, action).is_none();
        let wall_above = point.y > 0 && is_walled(0, cell - grid.width() as u32);
        let wall_left = point.x > 0 && is_walled(2, cell - 1);
        for (y, x) in (0..size).flat_map(|y| (0..size).map(move |x| (y, x))) {
            let is_wall = (wall_above && y <= size / 12) || (wall_left && x <= size / 12);
            let pixel = if is_wall {
                WALL
            } else if is_on_arrow(action, x, y, size) {
                ARROW
            } else {
                colour
            };
            pixels[(point.y * size + y) * width + point.x * size + x] = pixel;
        }
    }
    let caption = "Arrows are greedy moves, and the goal is green. From red cells the moves never reach it, in orange cells \
        nothing was learned, and grey cells are cut off. Pale tints are the workers' regions.";
    Picture {
        title: format!("Policy of {name}"),
        caption: caption.to_owned(),
        sources: Vec::new(),
        media_type: "image/png",
        bytes: encode(&pixels, width),
    }
}

/// Whether a pixel of a cell lies in the triangle that points along `action`.
fn is_on_arrow(action: u8, x: usize, y: usize, size: usize) -> bool {
    if action == NO_MOVE || size < LEAST_FOR_ARROW {
        return false;
    }
    let (x, y, reach) = (x as i32 - size as i32 / 2, y as i32 - size as i32 / 2, size as i32 / 4);
    let (along, across) = [(-y, x), (y, x), (-x, y), (x, y)][usize::from(action & 3)];
    let from_tip = (reach + 1) / 2 - along;
    (0..=reach).contains(&from_tip) && across.abs() <= from_tip
}

fn encode(pixels: &[u8], width: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width as u32, (pixels.len() / width) as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(PALETTE.as_flattened());
    encoder.set_deflate_compression(png::DeflateCompression::Level(2));
    encoder.set_filter(png::Filter::NoFilter);
    encoder.write_header().and_then(|mut writer| writer.write_image_data(pixels)).expect("the pixels fill the image");
    bytes
}

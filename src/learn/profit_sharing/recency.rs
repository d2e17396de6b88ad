//! The order in which a state's four sides were last used.
//!
//! Leaving by the side that was used least recently, and counting the way in as a use, walks a tree
//! depth first from any initial order, and spreads out in open space.

use std::sync::LazyLock;

/// Four sides of two bits each, the least recently used in the lowest bits.
pub(super) type Recency = u8;

/// The side by which an episode's first state was entered.
pub(super) const NO_SIDE: u8 = 4;

fn sides(order: Recency) -> impl Iterator<Item = u8> {
    (0..4).map(move |place| order >> (2 * place) & 3)
}

fn after_using(order: Recency, used: u8) -> Recency {
    if used == NO_SIDE {
        return order;
    }
    let reordered = sides(order).filter(|&side| side != used).chain([used]);
    reordered.zip(0..4).fold(0, |order, (side, place)| order | side << (2 * place))
}

/// One of the 24 orders, from the top bits of `noise`.
pub(super) fn shuffled(noise: u32) -> Recency {
    static ORDERS: LazyLock<Vec<Recency>> = LazyLock::new(|| {
        (0..=u8::MAX).filter(|&order| sides(order).fold(0, |seen, side| seen | 1 << side) == 15).collect()
    });
    ORDERS[((u64::from(noise) * 24) >> 32) as usize]
}

/// Both operations as look-up tables, which take no branch.
pub(super) struct Tables {
    after_using: [[Recency; 8]; 256],
    oldest: [[u8; 16]; 256],
}

pub(super) static TABLES: LazyLock<Tables> = LazyLock::new(|| Tables {
    after_using: std::array::from_fn(|order| {
        std::array::from_fn(|side| after_using(order as u8, NO_SIDE.min(side as u8)))
    }),
    oldest: std::array::from_fn(|order| {
        std::array::from_fn(|among| sides(order as u8).find(|side| among >> side & 1 == 1).unwrap_or(0))
    }),
});

impl Tables {
    /// Enters by side `entry`, and leaves by the least recently used of the sides in the mask `among`.
    #[inline(always)]
    pub fn pass_through(&self, order: &mut Recency, entry: u8, among: u8) -> u8 {
        let entered = usize::from(self.after_using[usize::from(*order)][usize::from(entry & 7)]);
        let exit = self.oldest[entered][usize::from(among & 15)] & 3;
        *order = self.after_using[entered][usize::from(exit)];
        exit
    }
}

//! Reinforcement values with extended range: 0.5 to the power of a long path is zero even in `f64`.

use bytemuck::{Pod, Zeroable};

/// One unit of scale is a factor of 2³².
pub(super) const SCALE_BITS: i32 = 32;
pub(super) const ONE_SCALE_DOWN: f32 = 1.0 / (1u64 << SCALE_BITS) as f32;
/// The scale of zero. Far below any other, yet safe to subtract from.
pub(super) const NO_SCALE: i32 = i32::MIN / 2;

/// `fraction` × 2^(32 × `scale`), with `fraction` in (2⁻³², 1]. So the derived order is the numbers' own.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Credit {
    pub scale: i32,
    pub fraction: f32,
}

impl Credit {
    pub const ZERO: Self = Self { scale: NO_SCALE, fraction: 0.0 };
    pub const REWARD: Self = Self { scale: 0, fraction: 1.0 };

    #[inline(always)]
    pub fn is_zero(self) -> bool {
        self.scale <= NO_SCALE
    }

    /// The credit one step earlier in the episode.
    #[inline(always)]
    pub fn decayed(self, decay: f32) -> Self {
        let fraction = self.fraction * decay;
        if fraction > ONE_SCALE_DOWN {
            Self { fraction, ..self }
        } else {
            rarely();
            Self { scale: self.scale - 1, fraction: fraction * (1.0 / ONE_SCALE_DOWN) }
        }
    }
}

/// Keeps a branch a branch, where a conditional move would lengthen every step.
#[cold]
#[inline(always)]
pub(super) fn rarely() {}

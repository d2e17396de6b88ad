//! The parts against plain references and finite differences, and the learners on small problems.

mod learning;
mod parts;

//! The mlx5 driver on the model.

mod failures;
mod like_linux;
mod programs;
mod queues;
mod strictness;

//! Programs written for the ibv_* ABI.

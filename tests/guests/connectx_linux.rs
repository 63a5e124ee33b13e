//! Stock Linux on the ConnectX model.

//! The images that boot without the launcher.

//! The frames of Node.

//! The frames of Java.

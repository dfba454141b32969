//! Prints figures as Markdown.

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

pub fn number(value: f64) -> String {
    let decimals = usize::from(value.abs() < 100.0) + usize::from(value.abs() < 10.0);
    if value.is_finite() { format!("{value:.decimals$}") } else { "-".into() }
}

/// The median, and the range if there is one.
pub fn spread(values: &[f64]) -> String {
    let middle = number(median(values.iter().copied()));
    let [least, most] =
        [f64::min, f64::max].map(|pick| number(values.iter().copied().reduce(pick).unwrap()));
    if values.len() > 1 { format!("{middle} ({least}-{most})") } else { middle }
}

/// Labels stand on the left, and figures on the right.
pub fn print_head(labels: &[&str], figures: &[&str]) {
    print_row(labels, figures.iter().map(|title| title.to_string()));
    println!("|{}{}", "---|".repeat(labels.len()), "--:|".repeat(figures.len()));
}

pub fn print_row(labels: &[&str], figures: impl IntoIterator<Item = String>) {
    println!("| {} | {} |", labels.join(" | "), Vec::from_iter(figures).join(" | "));
}

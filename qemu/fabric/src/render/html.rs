//! The findings and the heat maps as one web page that needs no other file and no script.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hermit_perftest_report::render::{page, show};
use maud::{Markup, html};

use super::{Shade, axes, sentences};
use crate::matrix::{Entry, Matrix};
use crate::{Flow, Pattern, Plan, Results};

/// Up to this many columns a cell has its number in it.
const MOST_NUMBERED: usize = 16;
/// Up to this many nodes a map is a table, whose cells name their pairs. A larger table is slow in a
/// browser, so the map is then a picture with a pixel for each pair.
const MOST_IN_A_TABLE: usize = 128;
const MOST_FINDINGS: usize = 40;
/// About how many nodes are named along a picture's edge.
const LABELS: usize = 32;
/// The colour of each [`Shade`]. The slow ones get darker, so they also read in grey.
const COLOURS: [[u8; 3]; 7] = [
    [0xc9, 0xce, 0xd4],
    [0xb9, 0xdc, 0xf2],
    [0xe6, 0xf2, 0xe6],
    [0xfd, 0xcc, 0x8a],
    [0xf0, 0x6b, 0x3c],
    [0xa5, 0x0f, 0x15],
    [0x20, 0x10, 0x30],
];

fn style() -> String {
    let rule = |shade: Shade| {
        let [red, green, blue] = COLOURS[shade as usize];
        let ink = if shade > Shade::Slower { "#fff" } else { "#111" };
        format!(".s{} {{ background: rgb({red} {green} {blue}); color: {ink}; }}\n", shade as u8)
    };
    include_str!("heat_map.css").to_owned() + &Shade::ALL.map(rule).concat()
}

fn table(plan: &Plan, matrix: &Matrix, [rows, columns]: &[Vec<usize>; 2]) -> Markup {
    let is_dense = columns.len() > MOST_NUMBERED;
    html! {
        div.scroll tabindex="0" { table.map.dense[is_dense] {
            thead { tr { td {} @for &node in columns { th scope="col" { (plan.nodes[node]) } } } }
            @for &client in rows { tr {
                th scope="row" { (plan.nodes[client]) }
                @for &server in columns {
                    @let flow = Flow { client, server };
                    @let text = match matrix.shown(flow) {
                        Entry::Unmeasured => "–".into(),
                        Entry::Failed => "failed".into(),
                        Entry::Value(value) => show(value.into()),
                    };
                    td class={ "s" (Shade::of(matrix, flow, plan.margin_percent) as u8) } title={ (plan.nodes[client]) ", " (plan.nodes[server]) ": " (text) } {
                        @if !is_dense { (text) }
                    }
                }
            } }
        } }
    }
}

fn picture(plan: &Plan, matrix: &Matrix, [rows, columns]: &[Vec<usize>; 2]) -> Markup {
    let flows =
        rows.iter().flat_map(|&client| columns.iter().map(move |&server| Flow { client, server }));
    let pixels =
        Vec::from_iter(flows.map(|flow| Shade::of(matrix, flow, plan.margin_percent) as u8));
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, columns.len() as u32, rows.len() as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(COLOURS.as_flattened());
    encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(&pixels))
        .expect("the size fits the pixels");
    let labels = |nodes: &[usize]| {
        let count = nodes.len().min(LABELS);
        html! { div { @for label in 0..count { span { (plan.nodes[nodes[label * nodes.len() / count]]) } } } }
    };
    html! {
        // At a smaller size the browser would leave out whole rows and columns.
        div.scroll tabindex="0" { div.picture {
            (labels(columns)) (labels(rows))
            img alt="The heat map" style={ "min-width: " (columns.len()) "px; min-height: max(40em, " (rows.len()) "px)" }
                src={ "data:image/png;base64," (BASE64_STANDARD.encode(file)) };
        } }
    }
}

/// The findings, a heat map for each system, the conditions and the command.
pub fn html(results: &Results) -> String {
    let plan = &results.head.plan;
    let matrices =
        Vec::from_iter((0..plan.systems.len()).map(|system| Matrix::of(results, system)));
    let title = format!("RDMA among {} nodes", plan.nodes.len());
    let body = html! {
        h1 { (title) }
        @if let Some(error) = results.error() { p.error { "Incomplete: " (error) } }
        ul.findings { @for (text, blames) in sentences::findings(results, MOST_FINDINGS) { li.doubt[!blames] { (text) } } }
        @for (system, matrix) in matrices.iter().enumerate() {
            @for remark in sentences::remarks(results, system, matrix) { p { (remark) } }
        }
        @for contrast in sentences::contrasts(results, &matrices) { p { (contrast) } }
        @if !results.head.caveats.is_empty() { p.caveats { (results.head.caveats.join(" ")) } }
        @for (system, matrix) in matrices.iter().enumerate().filter(|(_, matrix)| matrix.flows().next().is_some()) {
            @let axes = axes(matrix, plan.pattern == Pattern::Pairs);
            h2 { (sentences::caption(results, system, matrix)) }
            p.legend { @for shade in Shade::ALL { span { i class={ "s" (shade as u8) } {} (shade.meaning(plan.margin_percent)) } } }
            @if axes.iter().all(|nodes| nodes.len() <= MOST_IN_A_TABLE) { (table(plan, matrix, &axes)) } @else { (picture(plan, matrix, &axes)) }
            p.note { (sentences::about_axes(results)) }
        }
        h2 { "Conditions" }
        dl { @for [name, value] in sentences::conditions(results) { dt { (name) } dd { (value) } } }
        h2 { "Reproduce it" }
        pre { (results.head.command) }
    };
    page(&title, &style(), &body)
}

//! The page's files, which are part of the binary.

use axum::{
    extract::Path,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use include_dir::{Dir, include_dir};

static ASSETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets");

pub async fn page() -> Response {
    file(Path("index.html".into())).await
}

pub async fn file(Path(path): Path<String>) -> Response {
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    ASSETS
        .get_file(&path)
        .map(|file| ([(CONTENT_TYPE, kind)], file.contents()))
        .ok_or(StatusCode::NOT_FOUND)
        .into_response()
}

//! Downloads a model with one of hf-hub's clients, and prints its folder in quotes.

use std::{env, error::Error, path::PathBuf};

type Folder = Result<PathBuf, Box<dyn Error>>;

fn blocking_0(id: &str) -> Folder {
    let repo = hub_0::api::sync::ApiBuilder::from_env().with_progress(false).build()?.model(id.into());
    for file in repo.info()?.siblings {
        repo.get(&file.rfilename)?;
    }
    Ok(repo.get("config.json")?.with_file_name(""))
}

async fn tokio_0(id: &str) -> Folder {
    let repo = hub_0::api::tokio::ApiBuilder::from_env().with_progress(false).high().build()?.model(id.into());
    for file in repo.info().await?.siblings {
        repo.get(&file.rfilename).await?;
    }
    Ok(repo.get("config.json").await?.with_file_name(""))
}

async fn tokio_1(id: &str) -> Folder {
    let (owner, name) = id.split_once('/').ok_or("the repo needs an owner")?;
    Ok(hub_1::HFClient::new()?.model(owner, name).snapshot_download().send().await?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    let folder = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["0-blocking", id] => blocking_0(id)?,
        ["0-tokio", id] => tokio_0(id).await?,
        ["1", id] => tokio_1(id).await?,
        _ => return Err("usage: download 0-blocking|0-tokio|1 REPO".into()),
    };
    println!("{folder:?}");
    Ok(())
}

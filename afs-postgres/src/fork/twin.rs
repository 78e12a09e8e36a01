//! A second fork that is made from the first, so that the two hold the same rows however busy the source is.

use afs_core::{Confirm, Error, ForkRequest, OwnServer, Result, quote_ident};

use super::copy::Copier;
use super::link::Link;
use super::settings::StandIn;
use super::survey::Survey;
use super::{Backing, LocalFork, disk, version_warning};

const PRIVATE_TWIN: &str = "afs_twin";

impl LocalFork {
    /// A template copy on the same server.
    pub(super) async fn twin_beside(&mut self) -> Result<Self> {
        let link = Link::writing(&self.database).await?;
        let (survey, mut info) = (Survey::through(&link).await?, self.info.clone());
        let bytes = link.value("pg_database_size(current_database())").await?;
        drop(link);
        if self.database.is_local().await? {
            disk::check_server(&survey, bytes)?;
        }
        self.database.close_idle();
        let options = survey.as_template();
        let (backing, database) = match &mut self.backing {
            Backing::Hosted(hosted) => {
                let twin = hosted.copy(&options, &mut info).await?;
                let database = twin.database();
                (Backing::Hosted(Box::new(twin)), database)
            }
            Backing::Private(server) => {
                let create =
                    format!("CREATE DATABASE {PRIVATE_TWIN} {options} OWNER {}", quote_ident(&survey.owner));
                Link::writing(&self.database.with_database("postgres")).await?.run(&create).await?;
                (Backing::Private(server.clone()), self.database.with_database(PRIVATE_TWIN))
            }
            Backing::Borrowed(_) => return Err(Error::unsupported("a copy of a clone")),
        };
        let link = Link::writing(&database).await?;
        info.warnings =
            Vec::from_iter(survey.settings.onto_sibling(&link, database.database_name()).await.warning);
        let guard = self.database.policy().guard.renewed();
        Ok(Self::new(&self.source, &database, self.stand_in.clone(), guard, info, backing))
    }

    /// A logical copy into a private server.
    pub(super) async fn twin_apart(&self, server: &OwnServer) -> Result<Self> {
        let mut request = ForkRequest::default();
        request.application.role.clone_from(&self.stand_in.role);
        let copier = Copier::new(self.database.clone(), Confirm::default()).onto(server.clone());
        let Self { database, stand_in, mut info, backing, .. } =
            copier.create(None, &request, "the change needs a server of its own").await?;
        let meant =
            version_warning(Survey::of(&self.database).await?.major, Survey::of(&database).await?.major);
        info.warnings.retain(|warning| Some(warning) != meant.as_ref());
        let stand_in = StandIn { settings: stand_in.settings, ..self.stand_in.clone() };
        Ok(Self::new(&self.source, &database, stand_in, database.policy().guard.renewed(), info, backing))
    }
}

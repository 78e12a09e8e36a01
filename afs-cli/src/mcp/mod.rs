//! `afs mcp`: the pipelines as tools for other agents, over standard input and output.

mod answers;
mod lines;
mod tools;

use std::path::PathBuf;

use afs::{Discretion, Error, ErrorKind, Event, Progress, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use self::lines::Overrun;
use self::tools::Tools;
use crate::Exit;
use crate::application::RoleArgs;
use crate::console::Console;
use crate::target::TargetArgs;

const INSTRUCTIONS: &str = "These tools measure SQL on disposable forks of one database, which was fixed when the \
    server started. They never change it and return none of its rows. To apply advice, give a person its SQL, or \
    the file in saved_to for `afs apply`.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The blackboard to learn from, record on and search [default: .afs/blackboard]
    #[arg(long, value_name = "DIR")]
    blackboard: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    application: RoleArgs,
}

impl Args {
    pub(crate) async fn run(self) -> Result<Exit> {
        let tools = Tools {
            target: self.target.target(&Console::unattended()),
            application: self.application.application(),
            blackboard: self.blackboard,
        };
        let failed = |cause: &dyn std::fmt::Display| Error::io("serve", cause);
        let (queue, jobs) = mpsc::unbounded_channel();
        let ((input, output), overrun) = (rmcp::transport::stdio(), Overrun::default());
        let serving = Server { queue }.serve((overrun.watch(input), output)).await;
        overrun.check()?;
        let serving = serving.map_err(|cause| failed(&cause))?;
        // The work is part of this future, and not of the library's tasks, so that a signal or the client's
        // leaving drops it and deletes its fork before the process ends.
        tokio::select! {
            ended = serving.waiting() => drop(ended.map_err(|cause| failed(&cause))?),
            () = work(&tools, jobs) => {}
        }
        overrun.check()?;
        Ok(Exit::Done)
    }
}

struct Job {
    tool: String,
    arguments: Value,
    progress: Progress,
    answer: oneshot::Sender<CallToolResult>,
}

/// One call at a time, or they would disturb each other's times.
async fn work(tools: &Tools, mut jobs: mpsc::UnboundedReceiver<Job>) {
    while let Some(Job { tool, arguments, progress, mut answer }) = jobs.recv().await {
        let outcome = tokio::select! {
            biased;
            () = answer.closed() => continue,
            outcome = Box::pin(tools.call(&tool, &arguments, progress)) => outcome,
        };
        let _ =
            answer.send(outcome.map_or_else(|error| failure(&error, &arguments), CallToolResult::structured));
    }
}

/// What the caller may be told, given what it has sent.
fn caller(arguments: &Value) -> Discretion {
    // JSON's escapes would join a line's first word to an `n`.
    Discretion::new(&arguments.to_string().replace("\\n", " ").replace("\\t", " "))
}

fn failure(error: &Error, arguments: &Value) -> CallToolResult {
    let told = |sqlstate| caller(arguments).failure(error.message(), sqlstate);
    // A function can raise any SQLSTATE, so where there is one the kind says nothing, and the hint may be its own.
    let message = match (error.sqlstate(), error.kind()) {
        (Some(code), _) => told(Some(code)),
        (None, ErrorKind::Database | ErrorKind::Fork | ErrorKind::Extension) => {
            told(None) + &error.hint().map(|hint| format!("\nhint: {hint}")).unwrap_or_default()
        }
        (None, _) => error.to_string(),
    };
    CallToolResult::error(vec![ContentBlock::text(message)])
}

struct Server {
    queue: mpsc::UnboundedSender<Job>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("afs", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if tools::list().iter().all(|tool| tool.name != request.name) {
            return Err(ErrorData::invalid_params(format!("there is no tool {}", request.name), None));
        }
        let ((sender, events), (answer, answered)) = (mpsc::unbounded_channel(), oneshot::channel());
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let caller = caller(&arguments);
        let _ = self.queue.send(Job {
            tool: request.name.into_owned(),
            arguments,
            progress: Progress::new(move |event| drop(sender.send(event.clone()))),
            answer,
        });
        // Letting go of the answer drops the work, which cancels its statement and deletes its fork.
        let result = tokio::select! {
            result = answered => result.ok(),
            () = report(events, &caller, &context) => None,
        };
        Ok(result.unwrap_or_else(|| CallToolResult::error(vec![ContentBlock::text("cancelled")])).into())
    }
}

/// Passes events on until the call is cancelled.
async fn report(
    mut events: mpsc::UnboundedReceiver<Event>,
    caller: &Discretion,
    context: &RequestContext<RoleServer>,
) {
    let mut count = 0.0;
    while let Some(Some(event)) = context.ct.run_until_cancelled(events.recv()).await {
        if let (Some(token), Event::Step { message }) = (context.meta.get_progress_token(), event) {
            count += 1.0;
            let step = ProgressNotificationParam::new(token, count).with_message(caller.index(&message));
            let _ = context.peer.notify_progress(step).await;
        }
    }
    context.ct.cancelled().await;
}

//! What becomes of each of Terraform's calls. The names are those of protocols 5 and 6.

use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;

use super::grpc::{self, Reply, WholeCall, WholeReply};
use super::messages::{DiagnosticsField, type_in};
use super::no_reply::NoReply;
use super::pool::Connection;
use super::schema::Schema;
use super::{changes, reads};
use crate::decide::Event;

/// The calls whose first field is a resource type that the stack has, or had.
const NAME_A_RESOURCE_TYPE: [&str; 4] = [
    "ValidateResourceTypeConfig",
    "ValidateResourceConfig",
    "UpgradeResourceState",
    "PlanResourceChange",
];

pub async fn handle(connection: Arc<Connection>, request: Request<Incoming>) -> Reply {
    match grpc::method_of(request.uri().path()) {
        // Terraform opens these, and needs nothing from them.
        "StreamStdio" | "StartStream" => std::future::pending().await,
        "Shutdown" => grpc::success(&[]),
        _ => answer(connection, request)
            .await
            .unwrap_or_else(|failure| grpc::failure(&failure)),
    }
}

async fn answer(connection: Arc<Connection>, request: Request<Incoming>) -> Result<Reply, NoReply> {
    let call = WholeCall::read(request).await?;
    let in_flight = connection.begin(call.method());
    if NAME_A_RESOURCE_TYPE.contains(&call.method())
        && let Some(type_name) = call.message().and_then(type_in)
    {
        connection.pool.context.tally.saw_type(&type_name);
    }
    let reply = match call.method() {
        // A task of its own, so that the keys stay held until the provider is done, whatever Terraform does.
        "ApplyResourceChange" => {
            return tokio::spawn(changes::apply(connection, call, in_flight)).await?;
        }
        "InvokeAction" => return changes::invoke(&connection, call, in_flight).await,
        "Stop" | "StopProvider" => return stop(&connection, call).await,
        "GetSchema" | "GetProviderSchema" => get_schema(&connection, call).await?,
        "Configure" | "ConfigureProvider" => reads::configure(&connection, call).await?,
        "PlanResourceChange" => reads::plan(&connection, &call).await?,
        "PlanAction" => reads::plan_action(&connection, &call).await?,
        "ReadResource" => reads::refresh(&connection, &call).await?,
        "ReadDataSource" | "ImportResourceState" => {
            reads::read(&connection, &call, DiagnosticsField::READ).await?
        }
        "OpenEphemeralResource" => {
            reads::read(&connection, &call, DiagnosticsField::OPEN_EPHEMERAL).await?
        }
        _ => {
            let response = connection.send(call).await?;
            return Ok(grpc::stream(response, in_flight));
        }
    };
    Ok(reply.into_reply())
}

/// Terraform stops its providers one after another. Every wait ends with the first, so that no new
/// change starts in between.
async fn stop(connection: &Connection, call: WholeCall) -> Result<Reply, NoReply> {
    connection.pool.client.turns.tell(Event::Interrupted);
    match connection.stop(call).await {
        Some(reply) => Ok(reply?.into_reply()),
        None => Ok(grpc::success(&[])),
    }
}

async fn get_schema(connection: &Connection, call: WholeCall) -> Result<WholeReply, NoReply> {
    let reply = connection.ask(call).await?;
    let known = &connection.pool.schema;
    if known.get().is_none()
        && let Some(schema) = reply.message().and_then(Schema::decode)
    {
        let _ = known.set(schema);
    }
    Ok(reply)
}

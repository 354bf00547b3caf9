//! Kafka's protocol, at a pod's sidecar and at the brokers' Service.

use std::sync::Arc;

use millrace_tests::{Kubernetes, PATIENCE, Process, eventually, storefront::RESTRICTED_APP};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

pub async fn an_annotated_pods_sidecar_answers_on_loopback(kube: &Kubernetes) {
    let image = kube.image("millrace").await;
    let pod = |value: &str| {
        let metadata = format!(
            "name: kafka, labels: {{millrace.dev/inject: 'true'}}, annotations: {{millrace.dev/kafka: '{value}'}}"
        );
        let app = format!("name: app, image: '{image}', command: [sleep, '600']{RESTRICTED_APP}");
        let spec = format!("terminationGracePeriodSeconds: 1, containers: [{{{app}}}]");
        format!("{{apiVersion: v1, kind: Pod, metadata: {{{metadata}}}, spec: {{{spec}}}}}")
    };
    kube.apply(&pod("yes")).await.fails_with("millrace.dev/kafka: write");
    kube.apply(&pod("true")).await.ok();
    kube.kubectl("wait -n shop pod/kafka --for condition=Ready --timeout 2m", "").await.ok();
    let (_forward, stream) = connect(kube, "-n shop pod/kafka :9092").await;
    assert_answers_api_versions(stream).await;
    kube.kubectl("delete -n shop pod/kafka --wait=false", "").await.ok();
}

/// Needs the chart's `kafka.enabled`.
pub async fn the_brokers_answer_over_tls_at_their_service(kube: &Kubernetes) {
    // A port-forward looks the port up in the Service, but does not use its endpoints.
    let slices = "-n millrace-system endpointslices -l kubernetes.io/service-name=millrace";
    kube.await_object(slices, "have a ready broker on port 9093", |found| {
        found["items"].as_array().into_iter().flatten().any(|slice| {
            slice["endpoints"][0]["conditions"]["ready"] == true
                && slice["ports"].as_array().into_iter().flatten().any(|port| port["port"] == 9093)
        })
    })
    .await;

    let pem = kube.get("-n millrace-system configmap/millrace-ca").await["data"]["ca.crt"].take();
    let mut authorities = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_str().unwrap().as_bytes()) {
        authorities.add(certificate.unwrap()).unwrap();
    }
    let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(authorities)
        .with_no_client_auth();
    let (_forward, stream) = connect(kube, "-n millrace-system service/millrace :9093").await;
    let advertised = ServerName::try_from("millrace.millrace-system.svc").unwrap();
    let handshake = TlsConnector::from(Arc::new(config)).connect(advertised, stream);
    assert_answers_api_versions(tokio::time::timeout(PATIENCE, handshake).await.unwrap().unwrap()).await;
}

/// The connection lasts as long as the process that forwards it.
async fn connect(kube: &Kubernetes, target: &str) -> (Process, TcpStream) {
    let forward =
        Process::spawn_logging_anywhere(&mut kube.command(&format!("kubectl port-forward {target}")));
    let port = async || Some(forward.log().split_once("127.0.0.1:")?.1.split_once(' ')?.0.to_owned());
    let port = eventually("the port is forwarded", port, Option::is_some).await.unwrap();
    (forward, TcpStream::connect(format!("127.0.0.1:{port}")).await.unwrap())
}

async fn assert_answers_api_versions(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    // The length, ApiVersions' key 18, version 0, the correlation id 7 and an empty client id.
    stream.write_all(&[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 7, 0, 0]).await.unwrap();
    stream.flush().await.unwrap();
    let mut head = [0_u8; 14];
    tokio::time::timeout(PATIENCE, stream.read_exact(&mut head)).await.unwrap().unwrap();
    assert_eq!(head[4..10], [0, 0, 0, 7, 0, 0], "the correlation id, and no error");
    assert_ne!(head[10..], [0; 4], "the number of calls that it serves");
}

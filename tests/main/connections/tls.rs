use super::*;

/// An authority with a server's and a client's certificate, a revocation list, a self-signed certificate with
/// only a common name, and one of version 1.
const CERTIFICATES: &str = r#"
set -e
key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.crt
openssl req -x509 $key -subj /CN=db.test -keyout self.key -out self.crt
echo 'subjectAltName = DNS:db.test' > names
sign() {
    openssl req $key -subj "/CN=$2" -keyout $1.key | openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -out $1.crt $3
}
sign server other '-extfile names'
sign client badge
sign old db.test
printf '[ca]\ndefault_ca = own\n[own]\ndatabase = revoked\ndefault_md = sha256\ncrlnumber = number\n' > ca.conf
touch revoked; echo 01 > number
openssl ca -config ca.conf -cert ca.crt -keyfile ca.key -revoke server.crt
openssl ca -config ca.conf -cert ca.crt -keyfile ca.key -gencrl -crldays 1 -out ca.crl
chmod 600 *.key
chown "$(stat -c %u .)" *.key *.crt
"#;

const RULES: &str = "local all all trust
hostssl all badge 127.0.0.1/32 cert
hostssl all secure 127.0.0.1/32 scram-sha-256
hostnossl all plain 127.0.0.1/32 scram-sha-256
host all ann 127.0.0.1/32 scram-sha-256
";

fn serve_with(database: &TestDatabase, name: &str) {
    database.psql(&format!(
        "ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET ssl_ca_file = 'ca.crt';
         ALTER SYSTEM SET ssl_cert_file = '{name}.crt'; ALTER SYSTEM SET ssl_key_file = '{name}.key';
         SELECT pg_reload_conf()"
    ));
    while database.psql("SHOW ssl; SHOW ssl_cert_file") != format!("on\n{name}.crt") {}
}

#[tokio::test]
async fn every_sslmode_and_way_of_logging_in() {
    let roles = ["ann", "secure", "plain", "badge"]
        .map(|role| format!("CREATE ROLE {role} LOGIN PASSWORD 'p@ss:1';"));
    let database = TestDatabase::on(&testing::start(testing::server_options().loopback()), &roles.concat());
    let (data, port) = (database.server().data_folder(), database.server().port());
    let made = Command::new("sh").args(["-c", CERTIFICATES]).current_dir(&data).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    fs::write(data.join("pg_hba.conf"), RULES).unwrap();
    let passwords = data.join("passwords");
    fs::write(&passwords, format!("db.test:{port}:*:ann:p@ss\\:1\r\n")).unwrap();
    fs::set_permissions(&passwords, fs::Permissions::from_mode(0o600)).unwrap();

    let check = async |cases: &[(&str, &str)]| {
        for (options, expected) in cases {
            let options = options.replace('~', &data.display().to_string());
            let db = format!(
                "host=db.test hostaddr=127.0.0.1 port={port} dbname=postgres user=ann password=p@ss:1 {options}"
            );
            match value(&db, "SELECT CASE WHEN ssl THEN 'encrypted' ELSE 'clear' END FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await {
                Ok(found) => assert_eq!(found, *expected, "{options}"),
                Err(error) => {
                    assert!(error.message().contains(expected) && error.hint().is_some(), "{options}: {error}");
                    assert!(!format!("{error:?}").contains("p@ss"));
                }
            }
        }
    };
    check(&[("sslmode=prefer", "clear"), ("sslmode=require", "does not support TLS")]).await;

    serve_with(&database, "server");
    check(&[
        ("sslmode=disable", "clear"),
        ("sslmode=allow", "clear"),
        ("sslmode=allow user=secure", "encrypted"),
        ("sslmode=prefer", "encrypted"),
        ("sslmode=prefer user=plain", "clear"),
        ("sslmode=disable user=secure", "pg_hba.conf"),
        ("sslmode=require channel_binding=require", "encrypted"),
        ("sslmode=require ssl_max_protocol_version=TLSv1.2", "encrypted"),
        ("sslmode=require sslrootcert=~/self.crt", "UnknownIssuer"),
        ("sslmode=verify-ca sslrootcert=~/ca.crt host=elsewhere.test", "encrypted"),
        ("sslmode=verify-ca sslrootcert=~/self.crt host=elsewhere.test", "UnknownIssuer"),
        ("sslmode=verify-full sslrootcert=~/ca.crt", "encrypted"),
        ("sslmode=verify-full sslrootcert=~/ca.crt host=other", "not valid for name"),
        ("sslmode=verify-full sslrootcert=~/ca.crt sslcrl=~/ca.crl", "Revoked"),
        ("sslmode=verify-full sslrootcert=~/ca.key", "could not read the sslrootcert"),
        ("sslmode=verify-full sslrootcert=system", "UnknownIssuer"),
        ("sslmode=require user=badge password='' sslcert=~/client.crt sslkey=~/client.key", "encrypted"),
        ("sslmode=require user=badge", "client certificate"),
        ("sslmode=require sslkeylogfile=~/keys", "encrypted"),
        ("sslmode=strict", "sslmode"),
        ("password=p@ss:2", "password authentication failed"),
        ("password='' passfile=~/passwords", "encrypted"),
        ("password='' passfile=~/passwords host=other", "password"),
        ("dbname=nowhere", "does not exist"),
    ])
    .await;
    assert!(fs::read_to_string(data.join("keys")).unwrap().contains("CLIENT_TRAFFIC_SECRET_0 "));
    assert_eq!(fs::metadata(data.join("keys")).unwrap().permissions().mode() & 0o777, 0o600);

    let db =
        format!("host=127.0.0.1 port={port} dbname=postgres user=secure password=p@ss:1 sslmode=require");
    let session = postgres(&db).writable().connect(&Application::default()).await.unwrap();
    session.execute("SELECT pg_sleep(600)", Duration::from_millis(50)).await.unwrap_err();
    session.execute("SELECT 'the cancel arrived'", LIMIT).await.unwrap();

    serve_with(&database, "self");
    check(&[
        ("sslmode=verify-full sslrootcert=~/self.crt", "encrypted"),
        ("sslmode=verify-full sslrootcert=~/self.crt host=other", "NotValidForName"),
    ])
    .await;
    serve_with(&database, "old");
    check(&[("sslmode=require", "encrypted")]).await;
}
